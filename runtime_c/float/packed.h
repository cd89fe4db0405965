/* Floats times weights that stay in 4 or 8 bits. */
#pragma once

#include "epilogue.h"

/* output = epilogue(a @ ((codes - zero_points) * scales)), `nc` columns at a time.

   All three are in the panels of gemm.h, an even number of them. A 32-bit word holds the unsigned
   codes of 4 or 8 rows, the first lowest. `zero_points` and `scales` have a row for each `block`
   rows, which is a whole number of words. Where `zero_points` is NULL, they are the middle code. */
typedef struct {
  onnc_matrices output;
  const float *a, *scales;
  const uint32_t *codes;
  const uint8_t *zero_points;
  int32_t a_stride, m, n, k, block, bits, nc;
  onnc_epilogue epilogue;
} onnc_packed_matmul_args;
ONNC_INTERNAL void onnc_packed_matmul(const onnc_packed_matmul_args *args, const onnc_task *task);
