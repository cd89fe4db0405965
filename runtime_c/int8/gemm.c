#include "int8/gemm.h"

/* Two rows of a panel are 8 sums. With four weights, an input and a product that makes the 14
   registers that engines on x86-64 have, and each row is stored as one vector. Taller tiles ran no
   faster in V8 and slower in Cranelift, for which spreading an input over the lanes is dear. */
enum { PANEL_ROWS = 2, PANEL_TURN = 4 };

ONNC_INLINE void panel_tile(const onnc_int8_product *product, const onnc_int8_sink *sink,
                            const int32_t *first_row, uint8_t *output, const int rows,
                            const bool wide) {
  onnc_ints sums[PANEL_ROWS][ONNC_PANEL_VECTORS];
  const int32_t *left[PANEL_ROWS];
  const int8_t *right = product->panel;
  const int vector_bytes = wide ? 16 : 8;
  ONNC_UNROLLED for (int r = 0; r < rows; r++) {
    ONNC_UNROLLED for (int v = 0; v < ONNC_PANEL_VECTORS; v++) sums[r][v] = sink->bias[v];
    left[r] = first_row + r * product->pairs;
  }

  /* float/gemm.c says why there is an exit after each step. */
  ONNC_ROLLED for (int32_t remaining = product->pairs; remaining > 0; remaining -= PANEL_TURN) {
    ONNC_OPAQUE(right);
    ONNC_UNROLLED for (int r = 0; r < rows; r++) ONNC_OPAQUE(left[r]);
    ONNC_UNROLLED for (int k = 0; k < PANEL_TURN; k++) {
      onnc_shorts weights[ONNC_PANEL_VECTORS];
      ONNC_UNROLLED for (int v = 0; v < ONNC_PANEL_VECTORS; v++) {
        const int8_t *at = right + (k * ONNC_PANEL_VECTORS + v) * vector_bytes;
        weights[v] = wide ? *(const onnc_shorts *)at : onnc_widen_signed(at);
      }
      ONNC_UNROLLED for (int r = 0; r < rows; r++) {
        const onnc_shorts pair = (onnc_shorts)((onnc_ints){0} + left[r][k]);
        ONNC_UNROLLED for (int v = 0; v < ONNC_PANEL_VECTORS; v++) {
          sums[r][v] += onnc_dot(pair, weights[v]);
        }
      }
      if (k + 1 < PANEL_TURN && remaining == k + 1) goto summed;
    }
    ONNC_UNROLLED for (int r = 0; r < rows; r++) left[r] += PANEL_TURN;
    right += PANEL_TURN * ONNC_PANEL_VECTORS * vector_bytes;
  }

summed:
  ONNC_UNROLLED for (int r = 0; r < rows; r++) {
    onnc_sink_pixel(sink, output + r * sink->pixel_bytes, sums[r]);
  }
}

ONNC_INLINE void panel_rows(const onnc_int8_product *product, const onnc_int8_sink *sink,
                            const bool wide) {
  const int32_t *left = (const int32_t *)product->left;
  uint8_t *output = product->output;
  int32_t rows = product->rows;
  ONNC_ROLLED for (; rows >= PANEL_ROWS; rows -= PANEL_ROWS) {
    panel_tile(product, sink, left, output, PANEL_ROWS, wide);
    left += PANEL_ROWS * product->pairs;
    output += PANEL_ROWS * sink->pixel_bytes;
  }
  if (rows) panel_tile(product, sink, left, output, 1, wide);
}

ONNC_INTERNAL void onnc_int8_narrow_gemm(const onnc_int8_product *product,
                                         const onnc_int8_sink *sink) {
  panel_rows(product, sink, false);
}

ONNC_INTERNAL void onnc_int8_wide_gemm(const onnc_int8_product *product,
                                       const onnc_int8_sink *sink) {
  panel_rows(product, sink, true);
}
