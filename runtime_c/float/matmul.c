#include "float/matmul.h"
#include "float/gemm.h"

/* A panel of a transposed matrix, a square of vectors at a time. */
static void pack_transposed(float *panel, const float *source, int32_t column_stride, int32_t k) {
  ONNC_ROLLED for (int32_t row = 0; row < k; row += ONNC_LANES) {
    onnc_vf32 columns[ONNC_LANES];
    ONNC_UNROLLED for (int i = 0; i < ONNC_LANES; i++) {
      columns[i] = onnc_load(source + i * column_stride + row);
    }
    ONNC_UNROLLED for (int i = 0; i < ONNC_LANES; i++) {
      onnc_vf32 v;
      ONNC_UNROLLED for (int lane = 0; lane < ONNC_LANES; lane++) v[lane] = columns[lane][i];
      onnc_store(panel + (row + i) * ONNC_LANES, v);
    }
  }
}

static void pack_panel(float *panel, const float *source, const onnc_matrices *layout, int32_t k,
                       int32_t lanes) {
  const int32_t down = layout->row_stride, across = layout->column_stride;
  int32_t row = 0;
  if (lanes == ONNC_LANES && across == 1) {
    ONNC_ROLLED for (; row < k; row++) {
      onnc_store(panel + row * ONNC_LANES, onnc_load(source + row * down));
    }
  } else if (lanes == ONNC_LANES && down == 1) {
    row = k - k % ONNC_LANES;
    pack_transposed(panel, source, across, row);
  }
  ONNC_ROLLED for (; row < k; row++) {
    ONNC_UNROLLED for (int lane = 0; lane < ONNC_LANES; lane++) {
      panel[row * ONNC_LANES + lane] = lane < lanes ? source[row * down + lane * across] : 0;
    }
  }
}

ONNC_INTERNAL void onnc_pack(const onnc_pack_args *args, const onnc_task *task) {
  const int32_t panels = onnc_ceil_div(args->n, ONNC_LANES), inner = args->batch[1];
  const onnc_range range = onnc_range_of(task, args->batch[0] * inner * panels);
  for (int32_t panel = range.begin; panel < range.end; panel++) {
    const int32_t matrix = panel / panels, column = panel % panels * ONNC_LANES;
    const onnc_index at = {matrix / inner, matrix % inner, 0, column};
    pack_panel(args->output + panel * args->k * ONNC_LANES, onnc_element(&args->source, at),
               &args->source, args->k, onnc_min(args->n - column, ONNC_LANES));
  }
}

static void matmul_apply_prologue(float *to, const float *from, const float *scale,
                                  const float *shift, float low, int32_t k) {
  enum { RUN = 4 * ONNC_LANES };
  const onnc_vf32 bound = onnc_splat(low);
  ONNC_ROLLED for (; k >= RUN; k -= RUN, to += RUN, from += RUN, scale += RUN, shift += RUN) {
    ONNC_OPAQUE(to);
    ONNC_OPAQUE(from);
    ONNC_OPAQUE(scale);
    ONNC_OPAQUE(shift);
    ONNC_UNROLLED for (int i = 0; i < RUN; i += ONNC_LANES) {
      const onnc_vf32 x =
          onnc_madd(onnc_load(from + i), onnc_load(scale + i), onnc_load(shift + i));
      onnc_store(to + i, onnc_at_least(x, bound));
    }
  }
  int32_t i = 0;
  ONNC_ROLLED for (; i + ONNC_LANES <= k; i += ONNC_LANES) {
    const onnc_vf32 x = onnc_madd(onnc_load(from + i), onnc_load(scale + i), onnc_load(shift + i));
    onnc_store(to + i, onnc_at_least(x, bound));
  }
  ONNC_ROLLED for (; i < k; i++) {
    const float x = from[i] * scale[i] + shift[i];
    to[i] = x < low ? low : x;
  }
}

/* Copies `lines` of `length` floats. They should run the way in which the source lies. */
ONNC_INLINE void matmul_gather(float *to, int32_t to_line, int32_t to_stride, const float *from,
                               int32_t from_line, int32_t from_stride, int32_t lines,
                               int32_t length) {
  ONNC_ROLLED for (int32_t line = 0; line < lines; line++, to += to_line, from += from_line) {
    ONNC_ROLLED for (int32_t i = 0; i < length; i++) to[i * to_stride] = from[i * from_stride];
  }
}

/* Puts the `a` of `gemm` into `packed` as dense rows, through the prologue if any. */
static void matmul_pack_a(const onnc_matmul_args *args, onnc_index matrix, onnc_gemm_args *gemm,
                          float *packed) {
  const float *scale = onnc_element(&args->prologue.scale, matrix);
  const float *shift = onnc_element(&args->prologue.shift, matrix);
  const int32_t k = args->k;
  if (scale) {
    for (int32_t row = 0; row < gemm->m; row++) {
      matmul_apply_prologue(packed + row * k, gemm->a + row * gemm->a_stride, scale, shift,
                            args->prologue.low, k);
    }
  } else if (gemm->a_stride == 1) {
    matmul_gather(packed, 1, k, gemm->a, args->a.column_stride, 1, k, gemm->m);
  } else {
    matmul_gather(packed, k, 1, gemm->a, gemm->a_stride, args->a.column_stride, gemm->m, k);
  }
  gemm->a = packed;
  gemm->a_stride = k;
}

ONNC_INTERNAL void onnc_matmul(const onnc_matmul_args *args, const onnc_task *task) {
  const onnc_partition part = onnc_partition_of(task, args->batch[0] * args->batch[1], args->m,
                                                args->n, ONNC_GEMM_COLUMN_UNIT);
  const int32_t column = part.columns.begin;
  for (int32_t index = part.batch.begin; index < part.batch.end; index++) {
    const onnc_index matrix = {.outer = index / args->batch[1], .inner = index % args->batch[1]};
    const onnc_results c = onnc_results_at(&args->output, &args->epilogue, matrix);
    onnc_floats next = {0};
    if (index + 1 < part.batch.end) {
      const onnc_index coming = {.outer = (index + 1) / args->batch[1],
                                 .inner = (index + 1) % args->batch[1]};
      next = (onnc_floats){(const float *)onnc_element(&args->b, coming) + column * args->k,
                           (part.columns.end - column) * args->k, 1, 0};
    }
    for (int32_t row = part.rows.begin, m; row < part.rows.end; row += m) {
      m = args->mc ? onnc_even_block(part.rows.end - row, args->mc) : part.rows.end - row;
      onnc_gemm_args gemm = {
          .a = (const float *)onnc_element(&args->a, matrix) + row * args->a.row_stride,
          .b = (const float *)onnc_element(&args->b, matrix) + column * args->k,
          .c = onnc_results_from(c, row, column),
          .a_stride = args->a.row_stride,
          .m = m,
          .n = part.columns.end - column,
          .k = args->k,
      };
      const int32_t remaining = part.rows.end - row - m;
      onnc_floats ahead = remaining ? (onnc_floats){0} : next;
      if (remaining && args->a.column_stride == 1 && gemm.a_stride >= args->k) {
        ahead = (onnc_floats){gemm.a + m * gemm.a_stride, args->k, onnc_min(remaining, m),
                              gemm.a_stride};
      }
      if (args->mc) matmul_pack_a(args, matrix, &gemm, task->scratch);
      onnc_gemm_before(&gemm, ahead);
    }
  }
}
