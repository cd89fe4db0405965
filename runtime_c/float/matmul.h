/* Batches of float matrix products. */
#pragma once

#include "epilogue.h"

/* Packs `k` x `n` matrices into the panels that gemm.h describes. */
typedef struct {
  float *output;
  onnc_matrices source;
  int32_t batch[2], k, n;
} onnc_pack_args;
ONNC_INTERNAL void onnc_pack(const onnc_pack_args *args, const onnc_task *task);

/* output = epilogue(prologue(a) @ b), with `b` in panels. */
typedef struct {
  onnc_matrices output, a, b;
  int32_t batch[2], m, n, k;
  onnc_epilogue epilogue;
  struct {
    onnc_matrices scale, shift;
    float low;
  } prologue;
  int32_t mc; /* If not 0, `a` is packed into scratch, this many rows at a time. */
} onnc_matmul_args;
ONNC_INTERNAL void onnc_matmul(const onnc_matmul_args *args, const onnc_task *task);
