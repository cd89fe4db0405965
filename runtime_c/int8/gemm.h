/* The integer matrix product under the 8-bit convolutions. */
#ifndef ONNC_INT8_GEMM_H
#define ONNC_INT8_GEMM_H

#include "int8/vector.h"
#include "portion.h"

/* A panel is 16 columns of weights less their zero points. Its rows come in pairs, interleaved:
   `panel[k / 2][column][k % 2]`, and it is filled up with zeros in both directions. A narrow panel
   is of int8, and a wide one of int16. */
enum { ONNC_PANEL_PAIR = 2 * ONNC_PANEL };

/* `rows` rows of `2 * pairs` values each, side by side, times one panel. */
typedef struct {
  const int16_t *left;
  const void *panel;
  uint8_t *output;
  int32_t rows, pairs;
} onnc_int8_product;

ONNC_INTERNAL void onnc_int8_narrow_gemm(const onnc_int8_product *product,
                                         const onnc_int8_sink *sink);
ONNC_INTERNAL void onnc_int8_wide_gemm(const onnc_int8_product *product,
                                       const onnc_int8_sink *sink);

/* The next block of rows, at most the even `most`. Rows go in pairs, so only the last is odd. */
ONNC_INLINE int32_t onnc_even_pairs(int32_t left, int32_t most) {
  return onnc_min(2 * onnc_even_block(onnc_ceil_div(left, 2), most / 2), left);
}

#endif
