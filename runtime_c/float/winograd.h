/* Float convolution by Winograd's method, which winograd.c explains. */
#pragma once

#include "geometry.h"

/* The transforms are arguments, so that a module holds only those it uses. */
struct onnc_winograd_pixels;
typedef void onnc_winograd_transform(const struct onnc_winograd_pixels *pixels, float *planes,
                                     int32_t plane, int32_t channels);
ONNC_INTERNAL onnc_winograd_transform onnc_winograd_read_4, onnc_winograd_read_5,
    onnc_winograd_read_6, onnc_winograd_write_4_to_2, onnc_winograd_write_5_to_4,
    onnc_winograd_write_6_to_2, onnc_winograd_write_6_to_3, onnc_winograd_write_6_to_4;

enum { ONNC_WINOGRAD_MAX_TILES = 64 }; /* In a block. */

/* A square kernel at stride 1 and any dilation, or 3x3 at stride 2, with channels in whole vectors,
   by `tile` x `tile` outputs. */
typedef struct {
  onnc_matrices output;
  onnc_layer layer;
  onnc_winograd_transform *read, *write;
  int32_t tile, points, block_tiles, block_columns;
} onnc_winograd_args;
ONNC_INTERNAL void onnc_winograd(const onnc_winograd_args *args, const onnc_task *task);

/* Turns the weights of onnc_conv into those of onnc_winograd, once, at load. */
typedef struct {
  float *output;
  const float *filters;
  int32_t taps, stride, points, groups, inputs, outputs, block_columns;
} onnc_winograd_filters_args;
ONNC_INTERNAL void onnc_winograd_filters(const onnc_winograd_filters_args *args,
                                         const onnc_task *task);
