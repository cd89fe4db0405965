#include "int8/conv.h"
#include "im2col.h"

/* Patches are widened to 16 bits, less their zero point. Padding is then plain 0. */
ONNC_NOINLINE void int8_conv_copy_runs(const onnc_layer *layer, void *target, int32_t to_stride,
                                       const void *source, int32_t from_stride, int32_t length,
                                       int32_t count) {
  const onnc_vi16 flip = onnc_splat_i16(onnc_sign_flip(layer->source.is_signed));
  const onnc_vi16 zero = onnc_splat_i16(onnc_unsigned_zero_point(&layer->source));
  const int32_t last = length - ONNC_I16_LANES;
  int16_t *to = target;
  const uint8_t *from = source;
  if (last < 0) {
    ONNC_ROLLED for (; count > 0; count--, from += from_stride, to += to_stride) {
      ONNC_ROLLED for (int32_t i = 0; i < length; i++) to[i] = (from[i] ^ flip[0]) - zero[0];
    }
  } else if (length <= 3 * ONNC_I16_LANES) {
    /* Three vectors that overlap cost less than a loop, and serve the first layer of a network. */
    const int32_t middle = last / 2;
    ONNC_ROLLED for (; count > 0; count--, from += from_stride, to += to_stride) {
      *(onnc_vi16 *)to = (onnc_load_u8_as_i16(from) ^ flip) - zero;
      *(onnc_vi16 *)(to + middle) = (onnc_load_u8_as_i16(from + middle) ^ flip) - zero;
      *(onnc_vi16 *)(to + last) = (onnc_load_u8_as_i16(from + last) ^ flip) - zero;
    }
  } else {
    ONNC_ROLLED for (; count > 0; count--, from += from_stride, to += to_stride) {
      ONNC_ROLLED for (int32_t i = 0; i < last; i += ONNC_I16_LANES) {
        *(onnc_vi16 *)(to + i) = (onnc_load_u8_as_i16(from + i) ^ flip) - zero;
      }
      *(onnc_vi16 *)(to + last) = (onnc_load_u8_as_i16(from + last) ^ flip) - zero;
    }
  }
}

static void int8_conv_clear(void *target, int32_t count) {
  int16_t *to = target;
  ONNC_ROLLED for (; count >= ONNC_I16_LANES; count -= ONNC_I16_LANES, to += ONNC_I16_LANES) {
    ONNC_OPAQUE(to);
    *(onnc_vi16 *)to = onnc_splat_i16(0);
  }
  ONNC_ROLLED for (; count > 0; count--) {
    ONNC_OPAQUE(to);
    *to++ = 0;
  }
}

ONNC_NOINLINE void int8_conv_gather(const onnc_layer *layer, int16_t *to, int32_t k, int32_t group,
                                    int32_t pixel, int32_t count) {
  const onnc_patch_format format = {int8_conv_copy_runs, int8_conv_clear, sizeof(int16_t), 1};
  onnc_im2col(format, layer, to, k, group, (onnc_range){pixel, pixel + count});
}

ONNC_NOINLINE void int8_conv_sum_rows(int32_t *sums, const int16_t *a, int32_t m, int32_t k) {
  ONNC_ROLLED for (; m > 0; m--, a += k + k % 2) {
    onnc_vi32 parts = {0};
    int32_t i = 0, sum = 0;
    ONNC_ROLLED for (; i + ONNC_I16_LANES <= k; i += ONNC_I16_LANES) {
      parts += onnc_dot(*(const onnc_vi16 *)(a + i), onnc_splat_i16(1));
    }
    ONNC_ROLLED for (; i < k; i++) sum += a[i];
    ONNC_UNROLLED for (int lane = 0; lane < ONNC_LANES; lane++) sum += parts[lane];
    *sums++ = sum;
  }
}

/* These two go through all the columns that the epilogue has left. */
static void int8_conv_rows(const onnc_int8_conv_args *args, onnc_int8_gemm_args panel,
                           onnc_panel_epilogue *epilogue) {
  for (;; onnc_next_panel(epilogue)) {
    args->gemm(&panel, epilogue);
    if (epilogue->columns <= ONNC_INT8_PANEL) return;
    panel.panel =
        (const int8_t *)panel.panel + panel.pairs * ONNC_PANEL_PAIR * (args->wide ? 2 : 1);
    if (panel.shifts) panel.shifts += ONNC_WIDENED;
  }
}

static void int8_conv_row(const onnc_int8_conv_args *args, const onnc_int8_gemm_args *first,
                          onnc_panel_epilogue *epilogue, onnc_vi32 *sums) {
  args->gemv(first, onnc_ceil_div(epilogue->columns, ONNC_INT8_PANEL), sums);
  for (;; onnc_next_panel(epilogue), sums += ONNC_WIDENED) {
    args->store(epilogue, &(onnc_int8_sums){.data = sums, .count = 1});
    if (epilogue->columns <= ONNC_INT8_PANEL) return;
  }
}

ONNC_INTERNAL void onnc_int8_conv(const onnc_int8_conv_args *args, const onnc_task *task) {
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  /* An odd K leaves a value in each row as scratch had it, and that meets weights of 0. */
  const int32_t k = onnc_tap_count(g) * layer->inputs, pairs = onnc_ceil_div(k, 2);
  int32_t *row_sums = (int32_t *)task->scratch + args->mc * pairs;
  const int32_t panel_bytes = pairs * ONNC_PANEL_PAIR * (args->wide ? 2 : 1);
  const int32_t panels = onnc_ceil_div(layer->outputs, ONNC_INT8_PANEL);
  const int32_t pixels = onnc_line_count(g) * g->output[ONNC_WIDTH];
  const onnc_partition part =
      onnc_partition_of(task, layer->groups, pixels, layer->outputs, ONNC_INT8_PANEL);
  const int32_t n = part.columns.end - part.columns.begin;
  if (n == 0) return;
  for (int32_t group = part.batch.begin; group < part.batch.end; group++) {
    for (int32_t row = part.rows.begin, m; row < part.rows.end; row += m) {
      m = onnc_int8_block(part.rows.end - row, args->mc);
      int8_conv_gather(layer, task->scratch, 2 * pairs, group, row, m);
      if (args->shifts) int8_conv_sum_rows(row_sums, task->scratch, m, k);
      const onnc_index corner = {0, group, row, part.columns.begin};
      onnc_panel_epilogue epilogue;
      onnc_prepare_panel(&epilogue, &args->output, &layer->epilogue, &corner, n);
      const int32_t first = group * panels + corner.column / ONNC_INT8_PANEL;
      const int8_t *b = (const int8_t *)layer->weights + first * panel_bytes;
      const int32_t *shifts = args->shifts ? args->shifts + first * ONNC_INT8_PANEL : NULL;
      onnc_int8_gemm_args panel = {task->scratch, b, m, pairs, (const onnc_vi32 *)shifts, row_sums};
      if (m == 1 && args->gemv) {
        int8_conv_row(args, &panel, &epilogue, (onnc_vi32 *)(row_sums + 1));
      } else {
        int8_conv_rows(args, panel, &epilogue);
      }
      if (!layer->epilogue.activation) continue;
      onnc_activate(onnc_results_at(&args->output, &layer->epilogue, corner), m, n);
    }
  }
}
