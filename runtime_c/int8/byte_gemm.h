/* The product of int8/gemm.h by dot products of bytes, where the target has them. It is as exact.

   Those take twice the terms, but only codes of 7 bits. Most activations lie in a window of 128
   values around their zero point. A pair with a value outside it is an outlier, which is left out
   and multiplied by itself.

   Any two products of a code and a weight fit 16 bits. It is faster to sum four there: of each
   octet of terms 0, 1, 4 and 5, and also 2, 3, 6 and 7. That is exact in two cases.
   - The four weights of either sign add up to at most 258 in size. Few others are "heavy".
   - The four codes add up to at most 256. In "light" rows, the later pair is otherwise an outlier.
 */
#pragma once

#include "int8/gemm.h"

/* Rows of `2 * pairs` values as codes and outliers, and room for their product with one panel. */
typedef struct {
  int32_t m, pairs, low; /* Code 0 stands for `low`. */
  bool is_light;
  struct onnc_outlier *outliers, *outliers_end;
  uint8_t *codes;
  onnc_vu8 *quads;
  onnc_vi32 *sums;
} onnc_byte_rows;

/* For the rows of `args`, which count from the unsigned `zero_point` and are to meet so many
   `panels`. Returns false where that would not pay. kernels/integer.py sizes the `scratch`. */
ONNC_INTERNAL bool onnc_split_rows(onnc_byte_rows *rows, const onnc_int8_gemm_args *args,
                                   int32_t zero_point, int32_t panels, bool lists_heavy,
                                   void *scratch);

/* Fills the rows' `sums`, from `offset`, for the narrow panel of `args`. Unless it is NULL, `heavy`
   lists `term / 8 * ONNC_WIDENED + column / ONNC_LANES` for all its heavy weights. */
ONNC_INTERNAL void onnc_byte_gemm(const onnc_byte_rows *rows, const onnc_int8_gemm_args *args,
                                  const onnc_vi32 *offset, const int32_t *heavy,
                                  int32_t heavy_count);
