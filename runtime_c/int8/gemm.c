#include "int8/gemm.h"

enum { INT8_UNROLL = 8, INT8_STREAMS = 3 };

/* The micro-kernel: `mr` rows of a panel, from `row` on. */
ONNC_INLINE void int8_tile(const onnc_int8_gemm_args *args, const onnc_panel_epilogue *epilogue,
                           const int32_t *first, uint8_t *to, int32_t row, onnc_readahead *ahead,
                           const int mr, const bool wide, const onnc_store_kind kind) {
  onnc_vi32 sums[ONNC_INT8_MR][ONNC_WIDENED];
  const int32_t *a[ONNC_INT8_MR];
  const int8_t *b = args->panel;
  const int vector_bytes = ONNC_I16_LANES * (wide ? 2 : 1);
  ONNC_UNROLLED for (int r = 0; r < mr; r++) {
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) sums[r][v] = epilogue->offset[v];
    a[r] = first + r * args->pairs;
  }
  if (!wide && args->shifts) {
    ONNC_UNROLLED for (int r = 0; r < mr; r++) {
      ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
        sums[r][v] += args->shifts[v] * args->row_sums[row + r];
      }
    }
  }

  /* float/gemm.c says why there is an exit after each term. */
  ONNC_ROLLED for (int32_t remaining = args->pairs; remaining > 0; remaining -= INT8_UNROLL) {
    if (wide) onnc_read_ahead(ahead);
    ONNC_OPAQUE(b);
    ONNC_UNROLLED for (int r = 0; r < mr; r++) ONNC_OPAQUE(a[r]);
    ONNC_UNROLLED for (int k = 0; k < INT8_UNROLL; k++) {
      onnc_vi16 weights[ONNC_WIDENED];
      ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
        const int8_t *at = b + (k * ONNC_WIDENED + v) * vector_bytes;
        weights[v] = wide ? *(const onnc_vi16 *)at : onnc_load_i8_as_i16(at);
      }
      ONNC_UNROLLED for (int r = 0; r < mr; r++) {
        const onnc_vi16 pair = (onnc_vi16)onnc_splat_i32(a[r][k]);
        ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
          sums[r][v] += onnc_dot(pair, weights[v]);
        }
      }
      if (k + 1 < INT8_UNROLL && remaining == k + 1) goto summed;
    }
    ONNC_UNROLLED for (int r = 0; r < mr; r++) a[r] += INT8_UNROLL;
    b += INT8_UNROLL * ONNC_WIDENED * vector_bytes;
  }

summed:
  ONNC_UNROLLED for (int r = 0; r < mr; r++) {
    onnc_store_sums(epilogue, to + r * epilogue->row_bytes, row + r, sums[r], kind);
  }
}

ONNC_INLINE void int8_tiles(const onnc_int8_gemm_args *args, const onnc_panel_epilogue *epilogue,
                            const bool wide, const onnc_store_kind kind) {
  const int32_t *a = (const int32_t *)args->a, m = args->m;
  uint8_t *to = epilogue->data;
  const int32_t turns =
      (m / ONNC_INT8_MR + m % ONNC_INT8_MR) * onnc_ceil_div(args->pairs, INT8_UNROLL);
  onnc_readahead ahead = onnc_readahead_of(args, turns);
  int32_t row = 0;
  ONNC_ROLLED for (; row <= m - ONNC_INT8_MR; row += ONNC_INT8_MR) {
    int8_tile(args, epilogue, a, to, row, &ahead, ONNC_INT8_MR, wide, kind);
    a += ONNC_INT8_MR * args->pairs;
    to += ONNC_INT8_MR * epilogue->row_bytes;
  }
  ONNC_ROLLED for (; row < m; row++, a += args->pairs, to += epilogue->row_bytes) {
    int8_tile(args, epilogue, a, to, row, &ahead, 1, wide, kind);
  }
}

ONNC_INLINE void int8_store_rows(const onnc_panel_epilogue *given, onnc_int8_sums rows,
                                 const bool is_final, const onnc_store_kind kind) {
  /* No store can change a copy, so it may stay in registers. */
  const onnc_panel_epilogue epilogue = *given;
  uint8_t *to = epilogue.data + rows.first * epilogue.row_bytes;
  ONNC_ROLLED for (int32_t row = rows.first; rows.count > 0; rows.count--, row += rows.step) {
    onnc_vi32 sums[ONNC_WIDENED];
    ONNC_OPAQUE(rows.data);
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
      sums[v] = is_final ? rows.data[v] : (rows.data[v] >> rows.shift) + epilogue.offset[v];
    }
    onnc_store_sums(&epilogue, to, row, sums, kind);
    rows.data += ONNC_WIDENED, to += rows.step * epilogue.row_bytes;
  }
}

#define INT8_GEMM(name, wide, kind)                                                                \
  ONNC_INTERNAL void name(const onnc_int8_gemm_args *args, const onnc_panel_epilogue *epilogue) {  \
    int8_tiles(args, epilogue, wide, kind);                                                        \
  }
#define INT8_GEMMS(name, kind)                                                                     \
  INT8_GEMM(onnc_narrow_gemm_to_##name, false, kind)                                               \
  INT8_GEMM(onnc_wide_gemm_to_##name, true, kind)                                                  \
  ONNC_INTERNAL void onnc_store_rows_to_##name(const onnc_panel_epilogue *epilogue,                \
                                               const onnc_int8_sums *sums) {                       \
    if (sums->is_final) int8_store_rows(epilogue, *sums, true, kind);                              \
    if (!sums->is_final) int8_store_rows(epilogue, *sums, false, kind);                            \
  }
ONNC_FOR_EACH_STORE(INT8_GEMMS)

/* One row, times panels that lie `apart`. A stream that has reached the `end` repeats the first. */
ONNC_NOINLINE void int8_row(const onnc_int8_gemm_args *args, int32_t first, int32_t apart,
                            int32_t end, onnc_vi32 *results) {
  onnc_vi32 sums[INT8_STREAMS][ONNC_WIDENED] = {0};
  const int32_t *a = (const int32_t *)args->a;
  const int8_t *b[INT8_STREAMS];
  int32_t panels[INT8_STREAMS];
  ONNC_UNROLLED for (int s = 0; s < INT8_STREAMS; s++) {
    panels[s] = first + s * apart < end ? first + s * apart : first;
    b[s] = (const int8_t *)args->panel + panels[s] * args->pairs * ONNC_PANEL_PAIR;
  }
  ONNC_ROLLED for (int32_t remaining = args->pairs; remaining > 0; remaining--) {
    const onnc_vi16 pair = (onnc_vi16)onnc_splat_i32(*a++);
    ONNC_UNROLLED for (int s = 0; s < INT8_STREAMS; s++) {
      ONNC_OPAQUE(b[s]);
      ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++, b[s] += ONNC_I16_LANES) {
        sums[s][v] += onnc_dot(pair, onnc_load_i8_as_i16(b[s]));
      }
    }
  }
  ONNC_UNROLLED for (int s = 0; s < INT8_STREAMS; s++) {
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
      const int32_t at = panels[s] * ONNC_WIDENED + v;
      results[at] = args->shifts ? sums[s][v] + args->shifts[at] * *args->row_sums : sums[s][v];
    }
  }
}

ONNC_INTERNAL void onnc_narrow_gemv(const onnc_int8_gemm_args *args, int32_t panels,
                                    onnc_vi32 *sums) {
  const int32_t apart = onnc_stream_columns(panels, INT8_STREAMS, 1);
  for (int32_t first = 0; first < apart; first++) int8_row(args, first, apart, panels, sums);
}

ONNC_INTERNAL void onnc_widen_panel(onnc_vi16 *wide, const onnc_int8_gemm_args *args) {
  onnc_vi16 shifts[ONNC_WIDENED] = {0};
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
    if (args->shifts) shifts[v] = (onnc_vi16)(((onnc_vu32)args->shifts[v] & 0xffff) * 0x10001);
  }
  const int8_t *from = args->panel;
  ONNC_ROLLED for (int32_t pair = args->pairs; pair > 0; pair--) {
    ONNC_OPAQUE(from);
    ONNC_OPAQUE(wide);
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
      wide[v] = onnc_load_i8_as_i16(from + v * ONNC_I16_LANES) + shifts[v];
    }
    from += ONNC_PANEL_PAIR, wide += ONNC_WIDENED;
  }
}

ONNC_NOINLINE void int8_pack_panel(const onnc_int8_pack_args *args, int16_t *panel, int32_t matrix,
                                   int32_t first) {
  const onnc_index at = {.inner = matrix, .column = first};
  const int32_t columns = onnc_min(args->n - first, ONNC_INT8_PANEL), k = args->k;
  const int32_t down = args->source.row_stride, across = args->source.column_stride;
  const uint8_t *source = (const uint8_t *)args->source.data + onnc_offset_of(&args->source, at);
  const int32_t *given = onnc_element(&args->zero_points, at);
  const uint8_t flip = onnc_sign_flip(args->is_signed);
  int16_t zero_points[ONNC_PANEL_PAIR];
  ONNC_ROLLED for (int32_t i = 0; i < 2 * columns; i++) {
    zero_points[i] = given[i / 2 * args->zero_points.column_stride] + flip;
  }

  int32_t row = 0;
  ONNC_ROLLED for (; across == 1 && columns == ONNC_INT8_PANEL && row + 2 <= k; row += 2) {
    onnc_vi16 pairs[ONNC_WIDENED], *to = (onnc_vi16 *)(panel + row * ONNC_INT8_PANEL);
    onnc_interleave(pairs, *(const onnc_vu8 *)(source + row * down) ^ flip,
                    *(const onnc_vu8 *)(source + (row + 1) * down) ^ flip);
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
      to[v] = pairs[v] - ((const onnc_vi16 *)zero_points)[v];
    }
  }
  ONNC_ROLLED for (; row < k + k % 2; row++) {
    int16_t *to = panel + row / 2 * ONNC_PANEL_PAIR + row % 2;
    ONNC_ROLLED for (int32_t c = 0; c < ONNC_INT8_PANEL; c++) {
      const bool inside = row < k && c < columns;
      to[2 * c] = inside ? (source[row * down + c * across] ^ flip) - zero_points[2 * c] : 0;
    }
  }
}

ONNC_INTERNAL void onnc_int8_pack(const onnc_int8_pack_args *args, const onnc_task *task) {
  const int32_t panels = onnc_ceil_div(args->n, ONNC_INT8_PANEL);
  const int32_t values = onnc_ceil_div(args->k, 2) * ONNC_PANEL_PAIR;
  const onnc_range range = onnc_range_of(task, args->batch * panels);
  for (int32_t panel = range.begin; panel < range.end; panel++) {
    int8_pack_panel(args, args->output + panel * values, panel / panels,
                    panel % panels * ONNC_INT8_PANEL);
  }
}
