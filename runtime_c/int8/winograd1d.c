/* A plane has a row for each tile of a block. Pixel `i` of tile `t` lies in plane `i % tile`, at
   row `t + i / tile`, so a transform treats all the tiles and channels of a block as one run.

   Under a dilation, the outputs that lie a multiple of it apart make a line of their own. */
#include "int8/winograd1d.h"

enum { RUN_VECTORS = 8 };

/* A transform, for `vectors` of each plane. */
ONNC_INLINE void combine(uint8_t *to, const uint8_t *from, onnc_transform row, const int vectors,
                         const bool is_16_bit) {
  ONNC_ROLLED for (const int32_t *end; row[0]; row = end) {
    onnc_vi32 sums[RUN_VECTORS] = {0}, *result = (onnc_vi32 *)(to + row[1]);
    end = row + 2 + 2 * row[0];
    ONNC_ROLLED for (const int32_t *term = row + 2; term < end; term += 2) {
      const onnc_vi32 *x = (const onnc_vi32 *)(from + term[0]), factor = onnc_splat_i32(term[1]);
      ONNC_OPAQUE(x);
      ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
        sums[v] = is_16_bit ? (onnc_vi32)((onnc_vi16)sums[v] + (onnc_vi16)x[v] * (onnc_vi16)factor)
                            : sums[v] + x[v] * factor;
      }
    }
    ONNC_OPAQUE(result);
    ONNC_UNROLLED for (int v = 0; v < vectors; v++) result[v] = sums[v];
  }
}

/* Planes have room for whole runs. */
ONNC_NOINLINE void combine_inputs(uint8_t *planes, onnc_transform transform, int32_t bytes) {
  ONNC_ROLLED for (int32_t at = 0; at < bytes; at += RUN_VECTORS * ONNC_VECTOR_BYTES) {
    combine(planes + at, planes + at, transform, RUN_VECTORS, true);
  }
}

ONNC_NOINLINE void combine_products(uint8_t *planes, onnc_transform transform, int32_t bytes) {
  ONNC_ROLLED for (int32_t at = 0; at < bytes; at += RUN_VECTORS * ONNC_VECTOR_BYTES) {
    combine(planes + at, planes + at, transform, RUN_VECTORS, false);
  }
}

/* Some tiles in a row, of one line. */
typedef struct {
  const onnc_int8_winograd1d_args *args;
  uint8_t *scratch;
  int32_t line, first, tiles; /* `first` is the column of their first output. */
} exact_line_block;

/* Pixels are widened to 16 bits, less their zero point. Padding is then plain 0. */
ONNC_NOINLINE void exact_read_block(const exact_line_block *block) {
  const onnc_int8_winograd1d_args *args = block->args;
  const onnc_source *source = &args->layer.source;
  const onnc_geometry *g = &args->layer.geometry;
  const onnc_line line = onnc_line_at(g, block->line);
  const bool exists = onnc_is_inside(line.depth, 0) && onnc_is_inside(line.height, 0);
  const onnc_vi16 flip = onnc_splat_i16(onnc_sign_flip(source->is_signed));
  const onnc_vi16 zero = onnc_splat_i16(onnc_unsigned_zero_point(source));
  const int32_t channels = args->layer.inputs, last = channels - ONNC_I16_LANES;
  ONNC_ROLLED for (int32_t i = 0; i < (block->tiles - 1) * args->tile + args->reach; i++) {
    int16_t *to = (int16_t *)(block->scratch + i % args->tile * args->input_plane) +
                  i / args->tile * channels;
    const int32_t column = block->first + i * g->dilation[ONNC_WIDTH] - g->pad[ONNC_WIDTH];
    if (!exists || column < 0 || column >= g->input[ONNC_WIDTH]) {
      onnc_clear((float *)to, channels / 2);
      continue;
    }
    const uint8_t *from =
        (const uint8_t *)source->data + line.offset + column * g->input_stride[ONNC_WIDTH];
    ONNC_ROLLED for (int32_t c = 0; c < last; c += ONNC_I16_LANES) {
      *(onnc_vi16 *)(to + c) = (onnc_load_u8_as_i16(from + c) ^ flip) - zero;
    }
    *(onnc_vi16 *)(to + last) = (onnc_load_u8_as_i16(from + last) ^ flip) - zero;
  }
}

/* The weights lie by panel, and then by point. */
ONNC_NOINLINE void exact_line_multiply(const exact_line_block *block, int32_t column) {
  const onnc_int8_winograd1d_args *args = block->args;
  const int32_t channels = args->layer.inputs;
  onnc_panel_epilogue epilogue;
  onnc_prepare_plain_panel(&epilogue, block->scratch + args->products, ONNC_INT8_PANEL);
  const int16_t *weights = (const int16_t *)args->layer.weights + column * args->points * channels;
  for (int32_t point = 0; point < args->points; point++, epilogue.data += args->product_plane) {
    const onnc_int8_gemm_args gemm = {
        .a = (const int16_t *)(block->scratch + args->inputs + point * args->input_plane),
        .panel = weights + point * ONNC_INT8_PANEL * channels,
        .m = block->tiles,
        .pairs = channels / 2,
    };
    onnc_wide_gemm_to_int32(&gemm, &epilogue);
  }
}

static void exact_convolve(const exact_line_block *block) {
  const onnc_int8_winograd1d_args *args = block->args;
  const onnc_layer *layer = &args->layer;
  const int32_t width = layer->geometry.output[ONNC_WIDTH], tile = args->tile;
  const int32_t apart = layer->geometry.dilation[ONNC_WIDTH], row_bytes = 2 * layer->inputs;
  const int32_t count = onnc_min(block->tiles * tile, onnc_ceil_div(width - block->first, apart));
  exact_read_block(block);
  const int32_t rows = block->tiles + (args->reach - 1) / tile;
  combine_inputs(block->scratch, args->evaluate_inner, rows * row_bytes);
  combine_inputs(block->scratch, args->evaluate_outer, block->tiles * row_bytes);

  const onnc_index corner = {.row = block->line * width + block->first};
  onnc_panel_epilogue epilogue;
  onnc_prepare_panel(&epilogue, &args->output, &layer->epilogue, &corner, layer->outputs);
  for (int32_t column = 0;; column += ONNC_INT8_PANEL, onnc_next_panel(&epilogue)) {
    exact_line_multiply(block, column);
    combine_products(block->scratch, args->interpolate, block->tiles * 4 * ONNC_INT8_PANEL);
    for (int32_t i = 0; i < onnc_min(tile, count); i++) {
      const onnc_vi32 *sums = (onnc_vi32 *)(block->scratch + args->sums + i * args->product_plane);
      args->store(&epilogue, &(onnc_int8_sums){sums, args->shift, onnc_ceil_div(count - i, tile),
                                               i * apart, tile * apart, false});
    }
    if (epilogue.columns <= ONNC_INT8_PANEL) break;
  }
  if (!layer->epilogue.activation) return;
  onnc_results results = onnc_results_at(&args->output, &layer->epilogue, corner);
  results.row_stride *= apart;
  onnc_activate(results, count, layer->outputs);
}

ONNC_INTERNAL void onnc_int8_winograd1d(const onnc_int8_winograd1d_args *args,
                                        const onnc_task *task) {
  const onnc_geometry *g = &args->layer.geometry;
  const int32_t width = g->output[ONNC_WIDTH], phases = g->dilation[ONNC_WIDTH];
  /* A span holds a tile of each phase. */
  const int32_t span = args->tile * phases, spans = onnc_ceil_div(width, span);
  const onnc_range own = onnc_range_of(task, onnc_line_count(g) * spans);
  for (int32_t next = own.begin, count; next < own.end; next += count) {
    const int32_t start = next % spans * span;
    count = onnc_int8_block(onnc_min(own.end - next, spans - next % spans), args->block_tiles);
    for (int32_t first = start; first < onnc_min(start + phases, width); first++) {
      const int32_t tiles = onnc_min(count, onnc_ceil_div(width - first, span));
      exact_convolve(&(exact_line_block){args, task->scratch, next / spans, first, tiles});
    }
  }
}

/* One pair of inputs of a panel: each tap goes to scratch with its `shifts`, and is combined. */
ONNC_NOINLINE void exact_filters_pair(const onnc_int8_winograd1d_filters_args *args, int32_t panel,
                                      int32_t pair, onnc_vi16 *taps) {
  const int8_t *from = args->filters + (panel * args->taps * args->pairs + pair) * ONNC_PANEL_PAIR;
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
    onnc_vi32 shifts = {0};
    if (args->shifts) shifts = ((const onnc_vi32 *)args->shifts)[panel * ONNC_WIDENED + v] & 0xffff;
    ONNC_ROLLED for (int32_t tap = 0; tap < args->taps; tap++) {
      const int8_t *weights = from + tap * args->pairs * ONNC_PANEL_PAIR + v * ONNC_I16_LANES;
      taps[tap * ONNC_WIDENED + v] = onnc_load_i8_as_i16(weights) + (onnc_vi16)(shifts * 0x10001);
    }
  }
  int16_t *to = args->output + (panel * args->points * args->pairs + pair) * ONNC_PANEL_PAIR;
  combine((uint8_t *)to, (const uint8_t *)taps, args->evaluate, ONNC_WIDENED, true);
}

ONNC_INTERNAL void onnc_int8_winograd1d_filters(const onnc_int8_winograd1d_filters_args *args,
                                                const onnc_task *task) {
  const onnc_range own = onnc_range_of(task, args->panels * args->pairs);
  for (int32_t index = own.begin; index < own.end; index++) {
    exact_filters_pair(args, index / args->pairs, index % args->pairs, task->scratch);
  }
}
