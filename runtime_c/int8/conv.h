/* Any 8-bit convolution or matrix product, with the patches of `mc` pixels at a time. */
#pragma once

#include "geometry.h"
#include "int8/gemm.h"

/* Each group's weights are the panels of a (tap, input) x output matrix: see gemm.h. */
typedef struct {
  onnc_matrices output;
  onnc_layer layer;
  onnc_int8_gemm *gemm;
  /* For a block of one row, where that would wait for memory; or NULL. */
  onnc_int8_gemv *gemv;
  onnc_int8_store *store;
  const int32_t *shifts; /* For each column of each panel, or NULL. */
  bool wide;
  int32_t mc;
} onnc_int8_conv_args;
ONNC_INTERNAL void onnc_int8_conv(const onnc_int8_conv_args *args, const onnc_task *task);
