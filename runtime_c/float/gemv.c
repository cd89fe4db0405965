#include "float/gemv.h"
#include "partition.h"

/* A block of `b` that the first-level cache holds: so many dense lines, each so long. */
enum { GEMV_LINES = 32, GEMV_WIDTH = 256, GEMV_SUMS = 8 };

/* Adds `k` dense rows of `b`, times their factors, to `vectors` sums. A lone one may lack `lanes`.
 */
ONNC_INLINE void gemv_add_rows(float *to, const float *a, const float *b, int32_t stride, int32_t k,
                               const int vectors, int32_t lanes) {
  onnc_vf32 sums[GEMV_SUMS];
  ONNC_UNROLLED for (int v = 0; v < vectors; v++) sums[v] = onnc_load(to + v * ONNC_LANES);
  ONNC_ROLLED for (int32_t i = 0; i < k; i++, b += stride) {
    ONNC_OPAQUE(b);
    ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
      sums[v] = onnc_madd(onnc_splat(a[i]), onnc_load_partial(b + v * ONNC_LANES, lanes), sums[v]);
    }
  }
  ONNC_UNROLLED for (int v = 0; v < vectors; v++) onnc_store(to + v * ONNC_LANES, sums[v]);
}

ONNC_NOINLINE void gemv_by_rows(float *sums, const float *a, const float *b, int32_t stride,
                                int32_t k, int32_t n) {
  int32_t j = 0;
  ONNC_ROLLED for (; j + GEMV_SUMS * ONNC_LANES <= n; j += GEMV_SUMS * ONNC_LANES) {
    gemv_add_rows(sums + j, a, b + j, stride, k, GEMV_SUMS, ONNC_LANES);
  }
  ONNC_ROLLED for (; j < n; j += ONNC_LANES) gemv_add_rows(sums + j, a, b + j, stride, k, 1, n - j);
}

/* The same for dense columns, a vector of them at a time. Those beyond `n` repeat the last. */
ONNC_NOINLINE void gemv_by_columns(float *sums, const float *a, const float *b, int32_t stride,
                                   int32_t k, int32_t n) {
  ONNC_ROLLED for (int32_t j = 0; j < n; j += ONNC_LANES) {
    onnc_vf32 parts[ONNC_LANES] = {0}, sum = onnc_load(sums + j);
    const float *columns[ONNC_LANES];
    ONNC_UNROLLED for (int c = 0; c < ONNC_LANES; c++) {
      columns[c] = b + onnc_min(j + c, n - 1) * stride;
    }
    int32_t i = 0;
    ONNC_ROLLED for (; i + ONNC_LANES <= k; i += ONNC_LANES) {
      ONNC_UNROLLED for (int c = 0; c < ONNC_LANES; c++) {
        parts[c] = onnc_madd(onnc_load(a + i), onnc_load(columns[c] + i), parts[c]);
      }
    }
    onnc_transpose(parts);
    ONNC_UNROLLED for (int c = 0; c < ONNC_LANES; c++) sum += parts[c];
    ONNC_ROLLED for (; i < k; i++) {
      ONNC_UNROLLED for (int c = 0; c < ONNC_LANES; c++) sum[c] += a[i] * columns[c][i];
    }
    onnc_store(sums + j, sum);
  }
}

/* `n` results of one row. */
static void gemv_block(const onnc_gemv_args *args, onnc_index at, int32_t n) {
  const onnc_results c = onnc_results_at(&args->output, &args->epilogue, at);
  const float *a = onnc_element(&args->a, (onnc_index){at.outer, at.inner, at.row, 0});
  const int32_t down = args->b.row_stride, across = args->b.column_stride;
  const int32_t depth = across == 1 ? GEMV_LINES : GEMV_WIDTH;
  float sums[GEMV_WIDTH];
  onnc_clear(sums, onnc_ceil_div(n, ONNC_LANES) * ONNC_LANES);
  for (int32_t first = 0; first < args->k; first += depth) {
    const float *b = onnc_element(&args->b, (onnc_index){at.outer, at.inner, first, at.column});
    const int32_t k = onnc_min(args->k - first, depth);
    if (across == 1) {
      onnc_fetch(b, k, down, n);
      gemv_by_rows(sums, a + first, b, down, k, n);
    } else {
      onnc_fetch(b, n, across, k);
      gemv_by_columns(sums, a + first, b, across, k, n);
    }
  }
  ONNC_ROLLED for (int32_t j = 0; j < n; j += ONNC_LANES) {
    onnc_finish_sums(onnc_results_from(c, 0, j), onnc_load(sums + j), n - j);
  }
  onnc_activate(c, 1, n);
}

ONNC_INTERNAL void onnc_gemv(const onnc_gemv_args *args, const onnc_task *task) {
  const int32_t inner = args->batch[1];
  const int32_t width = args->b.column_stride == 1 ? GEMV_WIDTH : GEMV_LINES;
  const onnc_partition part =
      onnc_partition_of(task, args->batch[0] * inner, args->m, args->n, GEMV_SUMS * ONNC_LANES);
  for (int32_t index = part.batch.begin; index < part.batch.end; index++) {
    for (int32_t column = part.columns.begin; column < part.columns.end; column += width) {
      for (int32_t row = part.rows.begin; row < part.rows.end; row++) {
        gemv_block(args, (onnc_index){index / inner, index % inner, row, column},
                   onnc_min(part.columns.end - column, width));
      }
    }
  }
}
