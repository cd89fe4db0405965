/* 8-bit convolution by Winograd's method, without any error. */
#pragma once

#include "tiling.h"

/* Stores the sums of a tile, which lie by column, row and channel of one panel. */
typedef void onnc_int8_tile_store(const onnc_panel_epilogue *epilogue, const onnc_vi32 *sums,
                                  const onnc_tile *tile, int32_t image_width);
#define ONNC_DECLARE_STORE(name, kind) ONNC_INTERNAL onnc_int8_tile_store onnc_store_tile_to_##name;
ONNC_FOR_EACH_STORE(ONNC_DECLARE_STORE)

/* 3x3 or 4x4 at stride 1, with one group and an even number of inputs, at least a vector of int16.
   No sum may reach 2^25 in size.

   One that `streams` takes the narrow panels of onnc_int8_conv as they are. It is 3x3, and has a
   multiple of 16 inputs and an even number of `block_tiles`. */
typedef struct {
  onnc_matrices output;
  onnc_layer layer;
  onnc_int8_tile_store *store;
  int32_t block_tiles; /* Up to 16. */
  bool streams;
} onnc_int8_winograd_args;
ONNC_INTERNAL void onnc_int8_winograd(const onnc_int8_winograd_args *args, const onnc_task *task);

/* Turns the narrow panels of onnc_int8_conv into the weights of onnc_int8_winograd, at load. */
typedef struct {
  int16_t *output;
  const int8_t *filters;
  int32_t taps, inputs, panels;
} onnc_int8_winograd_filters_args;
ONNC_INTERNAL void onnc_int8_winograd_filters(const onnc_int8_winograd_filters_args *args,
                                              const onnc_task *task);
