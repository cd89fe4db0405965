/* The integer matrix product under the 8-bit convolutions.

   They take the zero points off their operands and sum the products in 32 bits, so the sums are
   exact, and the same on every engine. */
#pragma once

#include "epilogue.h"
#include "partition.h"

/* A panel is ONNC_INT8_PANEL columns of weights less their zero points. Its rows come in pairs,
   interleaved: `panel[k / 2][column][k % 2]`, and it is filled up with zeros in both directions.
   A narrow panel is of int8, and a wide one of int16. */
enum { ONNC_PANEL_PAIR = 2 * ONNC_INT8_PANEL };

/* `m` dense rows of `2 * pairs` values each, times one panel. Where the weights would not fit a
   narrow one, each column is stored less its `shifts`, and `row_sums` of `a` make up for that. */
typedef struct {
  const int16_t *a;
  const void *panel;
  int32_t m, pairs;
  const onnc_vi32 *shifts;
  const int32_t *row_sums;
  /* Weights that are needed soon, if any. */
  const void *next;
  int32_t next_bytes;
} onnc_int8_gemm_args;

/* WebAssembly cannot prefetch. But a loop that reads a byte of the next panel in each of its turns
   has the processor fetch that while it computes. */
typedef struct {
  const volatile uint8_t *at;
  int32_t step;
} onnc_readahead;

ONNC_INLINE onnc_readahead onnc_readahead_of(const onnc_int8_gemm_args *args, int32_t turns) {
  if (!args->next_bytes) return (onnc_readahead){args->panel, 0};
  return (onnc_readahead){args->next, args->next_bytes / onnc_max(turns, 1)};
}

ONNC_INLINE void onnc_read_ahead(onnc_readahead *ahead) {
  (void)*ahead->at;
  ahead->at += ahead->step;
}

typedef void onnc_int8_gemm(const onnc_int8_gemm_args *args, const onnc_panel_epilogue *epilogue);

/* Dense sums of one panel, 2^`shift` times too large, for `count` rows that lie `step` apart. */
typedef struct {
  const onnc_vi32 *data;
  int32_t shift, count, first, step;
  bool is_final; /* They need neither a shift nor the epilogue's offset. */
} onnc_int8_sums;
typedef void onnc_int8_store(const onnc_panel_epilogue *epilogue, const onnc_int8_sums *sums);

#define ONNC_DECLARE_GEMMS(name, kind)                                                             \
  ONNC_INTERNAL onnc_int8_gemm onnc_narrow_gemm_to_##name, onnc_wide_gemm_to_##name;               \
  ONNC_INTERNAL onnc_int8_store onnc_store_rows_to_##name;
ONNC_FOR_EACH_STORE(ONNC_DECLARE_GEMMS)

/* The `sums` of one row, for as many narrow `panels` as follow one another from that of `args`. */
typedef void onnc_int8_gemv(const onnc_int8_gemm_args *args, int32_t panels, onnc_vi32 *sums);
ONNC_INTERNAL onnc_int8_gemv onnc_narrow_gemv;

/* Makes a wide panel of the narrow one of `args`, with its shifts. */
ONNC_INTERNAL void onnc_widen_panel(onnc_vi16 *wide, const onnc_int8_gemm_args *args);

/* An epilogue that leaves a panel's sums as they are, in rows that lie `row_stride` apart. */
ONNC_INLINE void onnc_prepare_plain_panel(onnc_panel_epilogue *panel, void *sums,
                                          int32_t row_stride) {
  static const onnc_epilogue none = {.type = ONNC_INT32};
  const onnc_matrices rows = {sums, .row_stride = row_stride};
  onnc_prepare_panel(panel, &rows, &none, &(onnc_index){0}, ONNC_INT8_PANEL);
}

/* The next block of at most `max` rows. It and all blocks but the last are whole register tiles. */
ONNC_INLINE int32_t onnc_int8_block(int32_t remaining, int32_t max) {
  if (max < ONNC_INT8_MR || remaining <= max) return onnc_min(remaining, max);
  const int32_t tiles = onnc_even_block(onnc_ceil_div(remaining, ONNC_INT8_MR), max / ONNC_INT8_MR);
  return onnc_min(tiles * ONNC_INT8_MR, remaining);
}

/* Packs `k` x `n` matrices of bytes, less their columns' zero points, into wide panels. */
typedef struct {
  int16_t *output;
  onnc_matrices source, zero_points;
  bool is_signed;
  int32_t batch, k, n;
} onnc_int8_pack_args;
ONNC_INTERNAL void onnc_int8_pack(const onnc_int8_pack_args *args, const onnc_task *task);
