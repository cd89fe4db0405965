/* Weights that stay in 4, 8 or 16 bits in memory. */
#pragma once

#include "epilogue.h"

/* Codes, scales and zero points are in the panels of gemm.h.

   A panel of codes has `words` rows of 32 bits. Each holds the codes of 2, 4 or 8 rows of weights,
   the first lowest. The other two have `blocks` rows, one for each `block` rows of weights, which
   is a whole number of words. Where `zero_points` is NULL, they are the middle code. */
typedef struct {
  const void *codes;
  const float *scales, *levels;
  const uint8_t *zero_points;
  int32_t words, blocks, block;
  float factor; /* A power of two for float16 codes, and otherwise 0. */
} onnc_packed_weights;

/* The scales and zero points of the panel at `column`, in one of its blocks. */
ONNC_INLINE onnc_vf32 onnc_block_scales(const onnc_packed_weights *b, int32_t column,
                                        int32_t block) {
  return onnc_load(b->scales + column * b->blocks + block * ONNC_LANES);
}

ONNC_INLINE onnc_vi32 onnc_block_zero_points(const onnc_packed_weights *b, int32_t column,
                                             int32_t block, const int bits) {
  if (!b->zero_points) return onnc_splat_i32(1 << (bits - 1));
  return onnc_load_u8_as_i32(b->zero_points + column * b->blocks + block * ONNC_LANES);
}

ONNC_INLINE const onnc_vi32 *onnc_panel_codes(const onnc_packed_weights *b, int32_t column) {
  return (const onnc_vi32 *)((const uint32_t *)b->codes + column * b->words);
}
