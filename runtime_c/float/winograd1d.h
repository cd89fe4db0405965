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

/* How a kernel is cut up. */
typedef struct {
  int32_t taps, stride, points, segments;
} onnc_line_cut;

/* At a stride or a dilation but not both, with a kernel that is one tap deep and high. */
typedef struct {
  onnc_matrices output;
  onnc_layer layer;
  onnc_line_transform *read, *write;
  onnc_line_cut cut;
  int32_t block_tiles, block_columns;
} onnc_winograd1d_args;
ONNC_INTERNAL void onnc_winograd1d(const onnc_winograd1d_args *args, const onnc_task *task);

/* Turns the weights of onnc_conv into `[point][panel][segment][input]`, once, at load. */
typedef struct {
  float *output;
  const float *filters;
  onnc_line_cut cut;
  int32_t panels, inputs;
} onnc_winograd1d_filters_args;
ONNC_INTERNAL void onnc_winograd1d_filters(const onnc_winograd1d_filters_args *args,
                                           const onnc_task *task);
