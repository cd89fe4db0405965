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

typedef void onnc_activation(float *values, int32_t rows, int32_t row_stride, int32_t columns);

/* The `Epilogue` of onnc_wasm/ir/primitives.py, which says what stages each `type` of output has:

     y = activation(clamp((sum + offset) * scale + bias + residual, low, high))
     round(y / output_scale) + zero_point

   The residual may be the output itself. An absent `output_scale` is 0. An 8-bit output saturates
   to `min..max`, which count from its zero point. */
typedef struct {
  onnc_matrices offset, scale, bias, residual;
  float low, high;
  onnc_activation *activation;
  onnc_type type;
  float output_scale;
  int32_t zero_point, min, max;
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

/* Stores one vector of a row's sums. It has `lanes` columns, or none. */
ONNC_INLINE void onnc_finish_sums(onnc_results at, onnc_vf32 sums, int32_t lanes) {
  if (lanes <= 0) return;
  if (at.bias) sums += onnc_load_partial(at.bias, lanes);
  if (at.residual) sums += onnc_load_partial(at.residual, lanes);
  const onnc_vf32 low = onnc_splat(at.epilogue->low), high = onnc_splat(at.epilogue->high);
  onnc_store_partial(at.data, onnc_clamp(sums, low, high), lanes);
}

/* The activation is generated code. It runs on a block once that is stored, and still in cache. */
ONNC_INLINE void onnc_activate(onnc_results block, int32_t rows, int32_t columns) {
  onnc_activation *activation = block.epilogue->activation;
  if (activation) activation(block.data, rows, block.row_stride, columns);
}

/* ---- Integer sums ---- */

/* 8-bit kernels take this many columns at a time: one vector of bytes, or several of sums. */
enum { ONNC_INT8_PANEL = ONNC_VECTOR_BYTES };

/* An integer kernel has an inner loop for each way to store sums, and its call names the one that
   it needs. Bytes come by way of floats where there is an `output_scale`. */
typedef enum {
  ONNC_TO_INT32,
  ONNC_TO_FLOAT32,
  ONNC_TO_BYTES,
  ONNC_TO_BYTES_VIA_FLOATS
} onnc_store_kind;
#define ONNC_FOR_EACH_STORE(X)                                                                     \
  X(int32, ONNC_TO_INT32)                                                                          \
  X(float32, ONNC_TO_FLOAT32) X(bytes, ONNC_TO_BYTES) X(bytes_via_floats, ONNC_TO_BYTES_VIA_FLOATS)

/* The epilogue of one panel, as vectors. Kernels start their sums from `offset`. */
typedef struct {
  uint8_t *data;
  ptrdiff_t row_bytes;
  int32_t columns, element_bytes, residual_stride;
  const float *residual;
  const int32_t *offsets, *scales, *biases; /* Of those that vary by column. */
  _Alignas(ONNC_VECTOR_BYTES) onnc_vi32 offset[ONNC_WIDENED];
  onnc_vf32 scale[ONNC_WIDENED];
  struct {
    onnc_vf32 rounder;
    onnc_vi32 min, excess;
    onnc_vu8 max, flip;
  } bytes;
  struct {
    onnc_vf32 bias[ONNC_WIDENED], low, high, output_scale;
  } floats;
} onnc_panel_epilogue;

/* For the panel that starts `at`, with `columns` left in its matrix. */
ONNC_INTERNAL void onnc_prepare_panel(onnc_panel_epilogue *panel, const onnc_matrices *output,
                                      const onnc_epilogue *epilogue, const onnc_index *at,
                                      int32_t columns);

/* The last stage. A value too large to round is still on the right side of the bounds, as floats
   order like ints. */
ONNC_INLINE onnc_vu8 onnc_round_to_bytes(const onnc_panel_epilogue *panel, const onnc_vf32 *x) {
  onnc_vi32 values[ONNC_WIDENED];
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
    const onnc_vi32 rounded = (onnc_vi32)(x[v] + panel->bytes.rounder);
    values[v] = ONNC_LANE_MAX(rounded, panel->bytes.min) - panel->bytes.excess;
  }
  return ONNC_LANE_MIN(onnc_narrow(values), panel->bytes.max) ^ panel->bytes.flip;
}

/* Copies the 32-bit values of a row that is shorter than a panel. */
ONNC_INLINE void onnc_copy_short_row(void *to, const void *from, int32_t columns) {
  ONNC_ROLLED for (int32_t c = 0; c < columns; c++) {
    ONNC_OPAQUE(to);
    ((int32_t *)to)[c] = ((const int32_t *)from)[c];
  }
}

ONNC_INLINE void onnc_load_columns(void *to, const int32_t *from, int32_t columns) {
  if (columns < ONNC_INT8_PANEL) {
    onnc_copy_short_row(to, from, columns);
    return;
  }
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
    ((onnc_vi32 *)to)[v] = ((const onnc_vi32 *)from)[v];
  }
}

/* Moves on to the panel at the right. With few rows, preparing each anew would show. */
ONNC_INLINE void onnc_next_panel(onnc_panel_epilogue *panel) {
  const int32_t columns = panel->columns -= ONNC_INT8_PANEL;
  panel->data += ONNC_INT8_PANEL * panel->element_bytes;
  panel->residual = onnc_advance(panel->residual, ONNC_INT8_PANEL);
  if (panel->offsets) onnc_load_columns(panel->offset, panel->offsets += ONNC_INT8_PANEL, columns);
  if (panel->scales) onnc_load_columns(panel->scale, panel->scales += ONNC_INT8_PANEL, columns);
  if (panel->biases)
    onnc_load_columns(panel->floats.bias, panel->biases += ONNC_INT8_PANEL, columns);
}

ONNC_INLINE void onnc_add_and_clamp(const onnc_panel_epilogue *panel, int32_t row, onnc_vf32 *x) {
  const float *residual = onnc_advance(panel->residual, row * panel->residual_stride);
  onnc_vf32 short_row[ONNC_WIDENED];
  if (residual && panel->columns < ONNC_INT8_PANEL) {
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) short_row[v] = onnc_splat(0);
    onnc_copy_short_row(short_row, residual, panel->columns);
    residual = (const float *)short_row;
  }
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
    x[v] += panel->floats.bias[v];
    if (residual) x[v] += onnc_load(residual + v * ONNC_LANES);
    x[v] = onnc_clamp(x[v], panel->floats.low, panel->floats.high);
  }
}

/* Of 32-bit values. */
ONNC_INLINE void onnc_store_row(const onnc_panel_epilogue *panel, uint8_t *to, const onnc_vf32 *x) {
  if (panel->columns >= ONNC_INT8_PANEL) {
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++)((onnc_vf32 *)to)[v] = x[v];
  } else {
    const onnc_vf32 short_row[ONNC_WIDENED] = {x[0], x[1], x[2], x[3]};
    onnc_copy_short_row(to, short_row, panel->columns);
  }
}

/* Every stage but the activation, for a `row` of a panel, whose address is `to`. Each stage
   rounds, and none is fused with the next, so every engine gives the same bits. */
ONNC_INLINE void onnc_store_sums(const onnc_panel_epilogue *panel, uint8_t *to, int32_t row,
                                 const onnc_vi32 *sums, const onnc_store_kind kind) {
  onnc_vf32 x[ONNC_WIDENED];
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
    x[v] = kind == ONNC_TO_INT32 ? (onnc_vf32)sums[v] : onnc_to_f32(sums[v]) * panel->scale[v];
  }
  if (kind == ONNC_TO_FLOAT32 || kind == ONNC_TO_BYTES_VIA_FLOATS)
    onnc_add_and_clamp(panel, row, x);
  ONNC_UNROLLED for (int v = 0; kind == ONNC_TO_BYTES_VIA_FLOATS && v < ONNC_WIDENED; v++) {
    /* With the bound first, NaN gives the least value, whatever sign the engine gave it. */
    x[v] = onnc_at_least(-panel->bytes.rounder, x[v] / panel->floats.output_scale);
  }
  if (kind >= ONNC_TO_BYTES) {
    onnc_store_u8(to, onnc_round_to_bytes(panel, x), panel->columns);
  } else {
    onnc_store_row(panel, to, x);
  }
}
