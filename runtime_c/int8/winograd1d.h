/* 8-bit convolution along one axis by Winograd's method, without any error. */
#pragma once

#include "geometry.h"
#include "int8/gemm.h"

/* onnc_wasm/kernels/toom_cook.py derives the transforms and lays out the scratch memory. Each
   transform is a sparse matrix that combines planes. A row of it has the number of its terms, the
   offset of its result, and each term's offset and factor. A row of no terms ends it. Offsets count
   bytes, and a factor of 16 bits is there twice. */
typedef const int32_t *onnc_transform;

/* At stride 1 and any dilation, with one group, an even number of inputs, and a kernel that is one
   tap deep and high. A tile has `tile` outputs, over `reach` pixels. */
typedef struct {
  onnc_matrices output;
  onnc_layer layer;
  onnc_int8_store *store;
  onnc_transform evaluate_inner, evaluate_outer, interpolate;
  int32_t tile, reach, points, shift, block_tiles;
  /* In scratch: the size of each kind of plane, and where the first with that content lies. */
  int32_t input_plane, product_plane, inputs, products, sums;
} onnc_int8_winograd1d_args;
ONNC_INTERNAL void onnc_int8_winograd1d(const onnc_int8_winograd1d_args *args,
                                        const onnc_task *task);

/* Turns the narrow panels of onnc_int8_conv into a wide one for each point, at load. */
typedef struct {
  int16_t *output;
  const int8_t *filters;
  const int32_t *shifts;
  onnc_transform evaluate;
  int32_t taps, points, pairs, panels;
} onnc_int8_winograd1d_filters_args;
ONNC_INTERNAL void onnc_int8_winograd1d_filters(const onnc_int8_winograd1d_filters_args *args,
                                                const onnc_task *task);
