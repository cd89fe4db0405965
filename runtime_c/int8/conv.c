#include "int8/conv.h"
#include "im2col.h"
#include "int8/byte_gemm.h"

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

/* After an odd K comes a 0, as a widened panel has its shifts there too. */
ONNC_NOINLINE void int8_conv_sum_rows(int32_t *sums, int16_t *a, int32_t m, int32_t k) {
  ONNC_ROLLED for (; m > 0; m--, a += k + k % 2) {
    onnc_vi32 parts = {0};
    int32_t i = 0, sum = 0;
    ONNC_ROLLED for (; i + ONNC_I16_LANES <= k; i += ONNC_I16_LANES) {
      parts += onnc_dot(*(const onnc_vi16 *)(a + i), onnc_splat_i16(1));
    }
    ONNC_ROLLED for (; i < k; i++) sum += a[i];
    ONNC_UNROLLED for (int lane = 0; lane < ONNC_LANES; lane++) sum += parts[lane];
    *sums++ = sum;
    if (k % 2) a[k] = 0;
  }
}

/* With fewer rows, it does not pay to rearrange a panel. */
enum { CONV_MANY_ROWS = 8 };
/* A block with too many outliers is seldom the only one, so this many after it are not tried. */
enum { CONV_UNTRIED_BLOCKS = 8 };

/* Some rows, in scratch, and the first of the panels that they are to meet. */
typedef struct {
  const onnc_int8_conv_args *args;
  onnc_int8_gemm_args gemm;
  onnc_panel_epilogue epilogue;
  int32_t panel;
  void *spare; /* The rest of scratch. */
} conv_block;

static void int8_conv_turn_to(conv_block *block, int32_t panel) {
  const onnc_int8_conv_args *args = block->args;
  const int32_t bytes = block->gemm.pairs * ONNC_PANEL_PAIR * (args->wide ? 2 : 1);
  const int8_t *weights = (const int8_t *)args->layer.weights + panel * bytes;
  block->panel = panel;
  block->gemm.panel = weights;
  block->gemm.next = weights + bytes;
  block->gemm.next_bytes = block->epilogue.columns > ONNC_INT8_PANEL ? bytes : 0;
  if (args->shifts) block->gemm.shifts = (const onnc_vi32 *)args->shifts + panel * ONNC_WIDENED;
}

static bool int8_conv_next(conv_block *block) {
  if (block->epilogue.columns <= ONNC_INT8_PANEL) return false;
  onnc_next_panel(&block->epilogue);
  int8_conv_turn_to(block, block->panel + 1);
  return true;
}

/* These go through all the columns that the epilogue has left. */
static void int8_conv_rows(conv_block *block) {
  const onnc_int8_conv_args *args = block->args;
  do {
    if (args->wide) {
      args->wide_gemm(&block->gemm, &block->epilogue);
    } else if (args->wide_gemm && block->gemm.m >= CONV_MANY_ROWS) {
      onnc_int8_gemm_args widened = block->gemm;
      widened.panel = block->spare;
      onnc_widen_panel(block->spare, &block->gemm);
      args->wide_gemm(&widened, &block->epilogue);
    } else {
      args->narrow_gemm(&block->gemm, &block->epilogue);
    }
  } while (int8_conv_next(block));
}

static void int8_conv_row(conv_block *block) {
  onnc_panel_epilogue *epilogue = &block->epilogue;
  onnc_vi32 *sums = block->spare;
  block->args->gemv(&block->gemm, onnc_ceil_div(epilogue->columns, ONNC_INT8_PANEL), sums);
  for (;; onnc_next_panel(epilogue), sums += ONNC_WIDENED) {
    block->args->store(epilogue, &(onnc_int8_sums){.data = sums, .count = 1});
    if (epilogue->columns <= ONNC_INT8_PANEL) return;
  }
}

/* Or returns false, with nothing done. */
static bool int8_conv_bytes(conv_block *block) {
  const onnc_int8_conv_args *args = block->args;
  onnc_byte_rows rows;
  if (!onnc_split_rows(&rows, &block->gemm, onnc_unsigned_zero_point(&args->layer.source),
                       onnc_ceil_div(block->epilogue.columns, ONNC_INT8_PANEL), args->heavy,
                       block->spare)) {
    return false;
  }
  do {
    const int32_t *ends = args->heavy ? args->heavy + block->panel : NULL;
    onnc_byte_gemm(&rows, &block->gemm, block->epilogue.offset, ends ? args->heavy + ends[0] : NULL,
                   ends ? ends[1] - ends[0] : 0);
    args->store(&block->epilogue,
                &(onnc_int8_sums){rows.sums, .count = rows.m, .step = 1, .is_final = true});
  } while (int8_conv_next(block));
  return true;
}

ONNC_INTERNAL void onnc_int8_conv(const onnc_int8_conv_args *args, const onnc_task *task) {
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  /* An odd K leaves a value in each row as scratch had it, and that meets weights of 0. */
  const int32_t k = onnc_tap_count(g) * layer->inputs, pairs = onnc_ceil_div(k, 2);
  int32_t *row_sums = (int32_t *)task->scratch + args->mc * pairs;
  const int32_t panels = onnc_ceil_div(layer->outputs, ONNC_INT8_PANEL);
  const int32_t pixels = onnc_line_count(g) * g->output[ONNC_WIDTH];
  const onnc_partition part =
      onnc_partition_of(task, layer->groups, pixels, layer->outputs, ONNC_INT8_PANEL);
  const int32_t n = part.columns.end - part.columns.begin;
  if (n == 0) return;
  conv_block block;
  block.args = args;
  block.gemm = (onnc_int8_gemm_args){task->scratch, .pairs = pairs, .row_sums = row_sums};
  block.spare = (onnc_vi32 *)task->scratch + onnc_ceil_div(args->mc * (pairs + 1), ONNC_LANES);
  int32_t untried = 0;
  for (int32_t group = part.batch.begin; group < part.batch.end; group++) {
    for (int32_t row = part.rows.begin, m; row < part.rows.end; row += m) {
      m = block.gemm.m = onnc_int8_block(part.rows.end - row, args->mc);
      int8_conv_gather(layer, task->scratch, 2 * pairs, group, row, m);
      if (args->shifts) int8_conv_sum_rows(row_sums, task->scratch, m, k);
      const onnc_index corner = {0, group, row, part.columns.begin};
      onnc_prepare_panel(&block.epilogue, &args->output, &layer->epilogue, &corner, n);
      int8_conv_turn_to(&block, group * panels + corner.column / ONNC_INT8_PANEL);
      if (m == 1 && args->gemv) {
        int8_conv_row(&block);
      } else if (args->wide || !args->wide_gemm || m < CONV_MANY_ROWS || untried-- > 0) {
        int8_conv_rows(&block);
      } else if (!int8_conv_bytes(&block)) {
        untried = CONV_UNTRIED_BLOCKS;
        int8_conv_rows(&block);
      }
      if (!layer->epilogue.activation) continue;
      onnc_activate(onnc_results_at(&args->output, &layer->epilogue, corner), m, n);
    }
  }
}
