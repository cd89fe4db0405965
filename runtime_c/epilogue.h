/* What every product and convolution does to its sums, float or integer, as it stores them. */
#pragma once

#include "vector.h"

/* A batch of matrices, in two dimensions. Strides count elements, and `data` is NULL for an absent
   operand. A convolution has a matrix for each group, with a row for each pixel. */
typedef struct {
  void *data;
  int32_t batch_strides[2], row_stride, column_stride;
} onnc_matrices;

typedef struct {
  int32_t outer, inner, row, column;
} onnc_index;

ONNC_INLINE int32_t onnc_offset_of(const onnc_matrices *of, onnc_index at) {
  return at.outer * of->batch_strides[0] + at.inner * of->batch_strides[1] +
         at.row * of->row_stride + at.column * of->column_stride;
}

/* The address of an element of 32 bits. */
ONNC_INLINE void *onnc_element(const onnc_matrices *of, onnc_index at) {
  return of->data ? (float *)of->data + onnc_offset_of(of, at) : NULL;
}

ONNC_INLINE const float *onnc_advance(const float *data, int32_t offset) {
  return data ? data + offset : NULL;
}

typedef enum { ONNC_FLOAT32, ONNC_INT32, ONNC_INT8, ONNC_UINT8 } onnc_type;

/* An integer kernel has an inner loop for each of these, and its call names the one that it needs.
   Bytes of either sign take the same. */
#define ONNC_FOR_EACH_OUTPUT(X) X(float32, ONNC_FLOAT32) X(int32, ONNC_INT32) X(bytes, ONNC_UINT8)

typedef void onnc_activation(float *values, int32_t rows, int32_t row_stride, int32_t columns);

/* The `Epilogue` of onnc_wasm/ir/primitives.py, which says what stages each `type` of output has:

     round(activation(clamp((sum + offset) * scale + bias + residual, low, high))) + zero_point

   The residual may be the output itself. For an 8-bit output the bounds are whole numbers that
   keep it in range. */
typedef struct {
  onnc_matrices offset, scale, bias, residual;
  float low, high;
  onnc_activation *activation;
  onnc_type type;
  int32_t zero_point;
} onnc_epilogue;

/* ---- Float results ---- */

/* A block of the output and its operands, each at the block's first row and column. Float kernels
   add the operands where that is cheapest for them, and clamp in registers. */
typedef struct {
  const onnc_epilogue *epilogue;
  const float *bias, *residual;
  float *data;
  int32_t row_stride;
} onnc_results;

ONNC_INLINE onnc_results onnc_results_at(const onnc_matrices *output, const onnc_epilogue *epilogue,
                                         onnc_index at) {
  return (onnc_results){epilogue, onnc_element(&epilogue->bias, at),
                        onnc_element(&epilogue->residual, at),
                        (float *)output->data + onnc_offset_of(output, at), output->row_stride};
}

ONNC_INLINE onnc_results onnc_results_from(onnc_results block, int32_t row, int32_t column) {
  block.bias = onnc_advance(block.bias, column);
  block.residual = onnc_advance(block.residual, row * block.epilogue->residual.row_stride + column);
  block.data += row * block.row_stride + column;
  return block;
}

/* The activation is generated code. It runs on a block once that is stored, and still in cache. */
ONNC_INLINE void onnc_activate(onnc_results block, int32_t rows, int32_t columns) {
  onnc_activation *activation = block.epilogue->activation;
  if (activation) activation(block.data, rows, block.row_stride, columns);
}

/* ---- Integer sums ---- */

/* 8-bit kernels take this many columns at a time: one vector of bytes, or several of sums. */
enum { ONNC_INT8_PANEL = ONNC_VECTOR_BYTES };

/* The last place of a float from 2^23 up is worth 1. So adding this rounds to the nearest integer,
   ties to even, and leaves that integer in the low bits. */
#define ONNC_ROUNDER 0x1.8p23f
#define ONNC_ROUNDER_BITS 0x4b400000

/* The epilogue of one panel, as vectors. Kernels start their sums from `offset`. */
typedef struct {
  onnc_vi32 offset[ONNC_WIDENED];
  onnc_vf32 scale[ONNC_WIDENED];
  union {
    struct {
      onnc_vf32 bias[ONNC_WIDENED], low, high;
    } floats;
    struct {
      onnc_vf32 rounder;
      onnc_vi32 low, excess;
      onnc_vu8 high, flip;
    } bytes;
  };
  uint8_t *data;
  const float *residual;
  int32_t row_bytes, residual_stride, columns;
} onnc_panel_epilogue;

/* For the panel that starts `at`, with `columns` left in its matrix. */
ONNC_INTERNAL void onnc_prepare_panel(onnc_panel_epilogue *panel, const onnc_matrices *output,
                                      const onnc_epilogue *epilogue, const onnc_index *at,
                                      int32_t columns);

/* The product is rounded before it is added to, never fused. A result too large to round is still
   on the right side of the bounds, as floats order like ints. */
ONNC_INLINE onnc_vu8 onnc_requantize(const onnc_panel_epilogue *panel, const onnc_vi32 *sums) {
  onnc_vi32 values[ONNC_WIDENED];
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
    const onnc_vf32 scaled = onnc_to_f32(sums[v]) * panel->scale[v];
    const onnc_vi32 rounded = (onnc_vi32)(scaled + panel->bytes.rounder);
    values[v] = ONNC_LANE_MAX(rounded, panel->bytes.low) - panel->bytes.excess;
  }
  return ONNC_LANE_MIN(onnc_narrow(values), panel->bytes.high) ^ panel->bytes.flip;
}

/* Copies the 32-bit values of a row that is shorter than a panel. */
ONNC_INLINE void onnc_copy_short_row(void *to, const void *from, int32_t columns) {
  ONNC_ROLLED for (int32_t c = 0; c < columns; c++) {
    ONNC_OPAQUE(to);
    ((int32_t *)to)[c] = ((const int32_t *)from)[c];
  }
}

/* Turns sums into the bits of floats. Each stage rounds, so every engine gives the same. */
ONNC_INLINE void onnc_dequantize(const onnc_panel_epilogue *panel, int32_t row, onnc_vi32 *sums) {
  const float *residual = onnc_advance(panel->residual, row * panel->residual_stride);
  onnc_vf32 short_row[ONNC_WIDENED];
  if (residual && panel->columns < ONNC_INT8_PANEL) {
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) short_row[v] = onnc_splat(0);
    onnc_copy_short_row(short_row, residual, panel->columns);
    residual = (const float *)short_row;
  }
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
    onnc_vf32 x = onnc_to_f32(sums[v]) * panel->scale[v] + panel->floats.bias[v];
    if (residual) x += onnc_load(residual + v * ONNC_LANES);
    sums[v] = (onnc_vi32)onnc_clamp(x, panel->floats.low, panel->floats.high);
  }
}

/* Every stage but the activation, for a `row` of a panel, whose address is `to`. */
ONNC_INLINE void onnc_store_sums(const onnc_panel_epilogue *panel, uint8_t *to, int32_t row,
                                 onnc_vi32 *sums, const onnc_type type) {
  if (type == ONNC_UINT8) {
    onnc_store_u8(to, onnc_requantize(panel, sums), panel->columns);
    return;
  }
  if (type == ONNC_FLOAT32) onnc_dequantize(panel, row, sums);
  if (panel->columns >= ONNC_INT8_PANEL) {
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++)((onnc_vi32 *)to)[v] = sums[v];
  } else {
    onnc_vi32 short_row[ONNC_WIDENED];
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) short_row[v] = sums[v];
    onnc_copy_short_row(to, short_row, panel->columns);
  }
}
