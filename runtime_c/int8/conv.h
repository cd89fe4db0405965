/* Any 8-bit convolution or matrix product, with the patches of `mc` pixels at a time. */
#pragma once

#include "geometry.h"
#include "int8/gemm.h"

/* Each group's weights are the panels of a (tap, input) x output matrix: see gemm.h. */
typedef struct {
  onnc_matrices output;
  onnc_layer layer;
  /* Narrow panels have both where the rows may be many, and are then rearranged for each block. */
  onnc_int8_gemm *narrow_gemm, *wide_gemm;
  /* For a block of one row, where that would wait for memory; or NULL. */
  onnc_int8_gemv *gemv;
  onnc_int8_store *store;
  const int32_t *shifts; /* For each column of each panel, or NULL. */
  /* The lists of byte_gemm.h, after where each panel's starts and where the last ends; or NULL. */
  const int32_t *heavy;
  bool wide;
  int32_t mc;
} onnc_int8_conv_args;
ONNC_INTERNAL void onnc_int8_conv(const onnc_int8_conv_args *args, const onnc_task *task);
