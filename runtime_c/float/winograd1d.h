/* Float convolution along one axis by Winograd's method, which winograd1d.c explains. */
#pragma once

#include "geometry.h"

enum { ONNC_LINE_TILE = 4 };

/* The transforms are arguments, so that a module holds only those it uses. */
struct onnc_line_tile;
typedef void onnc_line_transform(const struct onnc_line_tile *tile, float *planes, int32_t plane,
                                 int32_t channels);
ONNC_INTERNAL onnc_line_transform onnc_line_read_5, onnc_line_read_6, onnc_line_read_7,
    onnc_line_read_8, onnc_line_write_5, onnc_line_write_6, onnc_line_write_7, onnc_line_write_8;

/* At stride 1 and any dilation, with a kernel that is one tap deep and high. */
typedef struct {
  onnc_matrices output;
  onnc_layer layer;
  onnc_line_transform *read, *write;
  int32_t points, segments, block_tiles, block_columns;
} onnc_winograd1d_args;
ONNC_INTERNAL void onnc_winograd1d(const onnc_winograd1d_args *args, const onnc_task *task);

/* Turns the weights of onnc_conv into `[point][panel][segment][input]`, once, at load. */
typedef struct {
  float *output;
  const float *filters;
  int32_t taps, points, segments, panels, inputs;
} onnc_winograd1d_filters_args;
ONNC_INTERNAL void onnc_winograd1d_filters(const onnc_winograd1d_filters_args *args,
                                           const onnc_task *task);
