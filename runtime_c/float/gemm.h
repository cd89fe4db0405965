/* The matrix product under every float kernel. */
#pragma once

#include "epilogue.h"
#include "partition.h"

/* c = epilogue(a @ b), for `m` x `k` times `k` x `n`. Terms are summed in order, in blocks of
   up to KC, and each block is then added to the residual and those before it.

   `b` is packed in panels, each one vector wide: `k` vectors in a row, with the last panel filled
   up with zeros. Register tiles of any width can read that, so all engines share one weight
   file. */
typedef struct {
  const float *a, *b;
  onnc_results c;
  int32_t a_stride, m, n, k;
} onnc_gemm_args;

/* `runs` of `count` floats, `stride` apart. */
typedef struct {
  const float *data;
  int32_t count, runs, stride;
} onnc_floats;

/* What the caller will read `next` is fetched meanwhile. */
ONNC_INTERNAL void onnc_gemm_before(const onnc_gemm_args *args, onnc_floats next);
ONNC_INLINE void onnc_gemm(const onnc_gemm_args *args) { onnc_gemm_before(args, (onnc_floats){0}); }

/* Tasks take columns in units of this many. */
enum { ONNC_GEMM_COLUMN_UNIT = 2 * ONNC_LANES };
