/* Float matrix products, computed in 16-bit integers. */
#pragma once

#include "epilogue.h"

/* output = epilogue(a @ b). K is cut into `blocks` of `2 * pairs` terms, and filled up with zeros.

   For each panel and block, `codes` has a wide panel of int8/gemm.h, and `scales` what each of its
   columns counts in. The Euclidean length of a column there is below 2^16. */
typedef struct {
  onnc_matrices output;
  const float *a, *scales;
  const int16_t *codes;
  int32_t a_stride, m, n, k, blocks, pairs, mc;
  onnc_epilogue epilogue;
} onnc_matmul16_args;
ONNC_INTERNAL void onnc_matmul16(const onnc_matmul16_args *args, const onnc_task *task);
