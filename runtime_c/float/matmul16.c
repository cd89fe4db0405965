/* Each block of a row is scaled to a Euclidean length below 2^15, and rounded. By Cauchy and
   Schwarz, its product with a column of weights then fits 32 bits. That leaves a value about 11
   bits, where a scale for the largest one would leave it 9. */
#include "float/matmul16.h"
#include "int8/gemm.h"

/* Rounding adds at most half the root of a block's terms. */
#define ROW_LENGTH 32750.0f

/* Of the values times `factor`. */
ONNC_INLINE float sum_of_squares(const float *x, int32_t count, float factor) {
  onnc_vf32 sums[ONNC_WIDENED] = {0};
  ONNC_ROLLED for (; count >= ONNC_INT8_PANEL; count -= ONNC_INT8_PANEL, x += ONNC_INT8_PANEL) {
    ONNC_OPAQUE(x);
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
      const onnc_vf32 scaled = onnc_load(x + v * ONNC_LANES) * factor;
      sums[v] = onnc_madd(scaled, scaled, sums[v]);
    }
  }
  float sum = 0;
  ONNC_ROLLED for (; count > 0; count--, x++) sum += *x * factor * (*x * factor);
  ONNC_UNROLLED for (int v = 1; v < ONNC_WIDENED; v++) sums[0] += sums[v];
  ONNC_UNROLLED for (int lane = 0; lane < ONNC_LANES; lane++) sum += sums[0][lane];
  return sum;
}

/* What the codes of a block count in. NaN if a value is not finite. */
ONNC_INLINE float block_scale(const float *x, int32_t count) {
  const float squares = sum_of_squares(x, count, 1);
  if (squares > 0x1p-80f && squares < 0x1p120f) return __builtin_sqrtf(squares) / ROW_LENGTH;
  /* Squares have left the range of floats. The floor keeps inverses finite. */
  const float peak = onnc_magnitude(x, 1, 0, count), size = peak < 0x1p-100f ? 0x1p-100f : peak;
  const float scaled = sum_of_squares(x, count, 1 / size);
  return size * (__builtin_sqrtf(scaled < 1 ? 1 : scaled) / ROW_LENGTH);
}

/* Returns the scale of the codes. */
ONNC_NOINLINE float round_block(int16_t *to, const float *from, int32_t count) {
  const float scale = block_scale(from, count), inverse = 1 / scale;
  const onnc_vf32 factor = onnc_splat(inverse), rounder = onnc_constant(ONNC_ROUNDER);
  ONNC_ROLLED for (; count >= ONNC_I16_LANES; count -= ONNC_I16_LANES) {
    onnc_vi32 halves[2];
    ONNC_OPAQUE(from);
    ONNC_UNROLLED for (int v = 0; v < 2; v++, from += ONNC_LANES) {
      halves[v] = (onnc_vi32)onnc_madd(onnc_load(from), factor, rounder) - (onnc_vi32)rounder;
    }
    *(onnc_vi16 *)to = onnc_narrow_i32(halves[0], halves[1]);
    to += ONNC_I16_LANES;
  }
  ONNC_ROLLED for (int32_t i = 0; i < count; i++) {
    to[i] = (int16_t)ONNC_BIT_CAST(int32_t, from[i] * inverse + ONNC_ROUNDER);
  }
  return scale;
}

/* Some rows, in scratch. Codes and scales lie by block, and then by row. */
typedef struct {
  const onnc_matmul16_args *args;
  int32_t m;
  onnc_vi32 *sums;
  onnc_vf32 *totals;
  float *scales;
  int16_t *codes;
} matmul16_rows;

/* Adds a block's sums to the totals. The last one goes through the `epilogue` instead. */
ONNC_INLINE void matmul16_add(const matmul16_rows *rows, int32_t block, const float *column_scales,
                              const onnc_panel_epilogue *epilogue, const bool is_last) {
  const onnc_vi32 *sums = rows->sums;
  const float *row_scales = rows->scales + block * rows->m;
  onnc_vf32 *totals = rows->totals, scales[ONNC_WIDENED];
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) scales[v] =
      onnc_load(column_scales + v * ONNC_LANES);
  ONNC_ROLLED for (int32_t row = 0, m = rows->m; row < m;
                   row++, sums += ONNC_WIDENED, totals += ONNC_WIDENED) {
    onnc_vf32 x[ONNC_WIDENED];
    ONNC_OPAQUE(sums);
    ONNC_OPAQUE(totals);
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) x[v] =
        onnc_to_f32(sums[v]) * scales[v] * row_scales[row];
    if (block > 0) {
      ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) x[v] += totals[v];
    }
    if (is_last) {
      onnc_add_and_clamp(epilogue, row, x);
      onnc_store_row(epilogue, epilogue->data + row * epilogue->row_bytes, x);
    } else {
      ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) totals[v] = x[v];
    }
  }
}

ONNC_NOINLINE void matmul16_panel(const matmul16_rows *rows, int32_t panel,
                                  const onnc_panel_epilogue *plain,
                                  const onnc_panel_epilogue *epilogue) {
  const onnc_matmul16_args *args = rows->args;
  const bool is_last = epilogue->columns <= ONNC_INT8_PANEL;
  for (int32_t block = 0; block < args->blocks; block++) {
    const int32_t index = panel * args->blocks + block;
    const onnc_int8_gemm_args gemm = {
        .a = rows->codes + block * rows->m * 2 * args->pairs,
        .panel = args->codes + index * args->pairs * ONNC_PANEL_PAIR,
        .m = rows->m,
        .pairs = args->pairs,
        .next = args->codes + (index + 1) * args->pairs * ONNC_PANEL_PAIR,
        .next_bytes = is_last && block + 1 == args->blocks ? 0 : 2 * args->pairs * ONNC_PANEL_PAIR,
    };
    onnc_wide_gemm_to_int32(&gemm, plain);
    const float *scales = args->scales + index * ONNC_INT8_PANEL;
    if (block + 1 < args->blocks) {
      matmul16_add(rows, block, scales, epilogue, false);
    } else {
      matmul16_add(rows, block, scales, epilogue, true);
    }
  }
}

ONNC_INTERNAL void onnc_matmul16(const onnc_matmul16_args *args, const onnc_task *task) {
  const onnc_partition part = onnc_partition_of(task, 1, args->m, args->n, ONNC_INT8_PANEL);
  const int32_t begin = part.columns.begin, end = part.columns.end, terms = 2 * args->pairs;
  if (part.batch.begin == part.batch.end || begin == end) return;
  matmul16_rows rows = {args, .sums = task->scratch};
  rows.totals = (onnc_vf32 *)(rows.sums + args->mc * ONNC_WIDENED);
  rows.codes = (int16_t *)(rows.totals + args->mc * ONNC_WIDENED);
  rows.scales = (float *)(rows.codes + args->mc * args->blocks * terms);
  onnc_panel_epilogue plain, epilogue;
  onnc_prepare_plain_panel(&plain, rows.sums, ONNC_INT8_PANEL);

  for (int32_t first = part.rows.begin; first < part.rows.end; first += rows.m) {
    rows.m = onnc_int8_block(part.rows.end - first, args->mc);
    for (int32_t row = 0; row < rows.m; row++) {
      const float *a = args->a + (first + row) * args->a_stride;
      /* What is left of the last block meets weights of 0. */
      for (int32_t block = 0, at = row; block < args->blocks; block++, at += rows.m) {
        const int32_t count = onnc_min(terms, args->k - block * terms);
        rows.scales[at] = round_block(rows.codes + at * terms, a + block * terms, count);
      }
    }
    const onnc_index corner = {.row = first, .column = begin};
    onnc_prepare_panel(&epilogue, &args->output, &args->epilogue, &corner, end - begin);
    for (int32_t panel = begin / ONNC_INT8_PANEL;; panel++, onnc_next_panel(&epilogue)) {
      matmul16_panel(&rows, panel, &plain, &epilogue);
      if (epilogue.columns <= ONNC_INT8_PANEL) break;
    }
    onnc_activate(onnc_results_at(&args->output, &args->epilogue, corner), rows.m, end - begin);
  }
}
