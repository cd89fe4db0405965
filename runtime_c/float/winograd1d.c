/* F(4,2) to F(4,5) along a line: y = At [(G g) . (Bt d)], as in winograd.c.

   A longer kernel is cut into segments of four taps. Those lie one tile apart, so what a tile's
   second segment needs is what the next tile's first does. Each input is therefore transformed
   once, and the rows of a point's matrix product simply overlap. Eleven taps take 20
   multiplications for 4 outputs, where the direct way takes 44.

   Under a dilation, the outputs that lie a multiple of it apart make a line of their own. At a
   stride, the pixels within one step count as the channels of one. */
#include "float/winograd1d.h"
#include "float/gemm.h"

enum { LINE_POINTS = 8, LINE_GAP = ONNC_CACHE_LINE / sizeof(float) };

/* Polynomials are evaluated at the first `points - 1` of these, and at infinity. */
#define POWERS(x) {1, x, x * x, x * x * x}
static const float line_powers[][4] = {POWERS(0),  POWERS(1),    POWERS(-1),   POWERS(2),
                                       POWERS(-2), POWERS(0.5f), POWERS(-0.5f)};

/* Bt, for 5 to 8 points. A row is the product of (x - place) over all the other places. */
static const float line_evaluation[][LINE_POINTS][LINE_POINTS] = {
    {{2, -1, -2, 1}, {0, -2, -1, 1}, {0, 2, -3, 1}, {0, -1, 0, 1}, {0, 2, -1, -2, 1}},
    {{4, 0, -5, 0, 1},
     {0, -4, -4, 1, 1},
     {0, 4, -4, -1, 1},
     {0, -2, -1, 2, 1},
     {0, 2, -1, -2, 1},
     {0, 4, 0, -5, 0, 1}},
    {{-2, 4, 2.5f, -5, -0.5f, 1},
     {0, 2, -2, -4.5f, 0.5f, 1},
     {0, -2, 6, -3.5f, -1.5f, 1},
     {0, 1, -1.5f, -2, 1.5f, 1},
     {0, -1, 2.5f, 0, -2.5f, 1},
     {0, 4, 0, -5, 0, 1},
     {0, -2, 4, 2.5f, -5, -0.5f, 1}},
    {{-1, 0, 5.25f, 0, -5.25f, 0, 1},
     {0, 1, 1, -4.25f, -4.25f, 1, 1},
     {0, -1, 1, 4.25f, -4.25f, -1, 1},
     {0, 0.5f, 0.25f, -2.5f, -1.25f, 2, 1},
     {0, -0.5f, 0.25f, 2.5f, -1.25f, -2, 1},
     {0, 2, 4, -2.5f, -5, 0.5f, 1},
     {0, -2, 4, 2.5f, -5, -0.5f, 1},
     {0, -1, 0, 5.25f, 0, -5.25f, 0, 1}},
};

/* Adds `*factor * x` to a sum that starts from -0. The compiler knows the factor, but must load it:
   engines take longer to make a constant. */
ONNC_INLINE onnc_vf32 line_add(onnc_vf32 sum, const float *factor, const float *hidden,
                               onnc_vf32 x) {
  if (*factor == 0) return sum;
  return *factor == 1 ? sum + x : *factor == -1 ? sum - x : onnc_madd(onnc_splat(*hidden), x, sum);
}

/* The pixels under a tile, and its own. */
typedef struct onnc_line_tile {
  const float *inputs[LINE_POINTS];
  onnc_results first;
  int32_t count, apart;
} line_tile;

ONNC_INLINE void line_read(const line_tile *tile, float *planes, int32_t plane, int32_t channel,
                           int32_t lanes, const int points) {
  onnc_vf32 d[LINE_POINTS];
  const float *table = line_evaluation[points - 5][0];
  ONNC_OPAQUE(table);
  ONNC_UNROLLED for (int i = 0; i < points; i++) {
    d[i] = onnc_load_partial(tile->inputs[i] + channel, lanes);
  }
  ONNC_UNROLLED for (int point = 0; point < points; point++) {
    onnc_vf32 sum = onnc_splat(-0.0f);
    const float *row = line_evaluation[points - 5][point];
    ONNC_UNROLLED for (int i = points - 1; i >= 0; i--) {
      sum = line_add(sum, row + i, table + point * LINE_POINTS + i, d[i]);
    }
    onnc_store_partial(planes + point * plane + channel, sum, lanes);
  }
}

/* Output `j` is the sum of each point's product times its place to the power `j`. */
ONNC_INLINE void line_write(const line_tile *tile, const float *planes, int32_t plane,
                            int32_t channel, int32_t lanes, const int points) {
  onnc_vf32 y[ONNC_LINE_TILE];
  const float *table = line_powers[0];
  ONNC_OPAQUE(table);
  ONNC_UNROLLED for (int j = 0; j < ONNC_LINE_TILE; j++) y[j] = onnc_splat(-0.0f);
  ONNC_UNROLLED for (int point = 0; point < points - 1; point++) {
    const onnc_vf32 m = onnc_load(planes + point * plane + channel);
    ONNC_UNROLLED for (int j = 0; j < ONNC_LINE_TILE; j++) {
      y[j] = line_add(y[j], line_powers[point] + j, table + point * ONNC_LINE_TILE + j, m);
    }
  }
  y[ONNC_LINE_TILE - 1] += onnc_load(planes + (points - 1) * plane + channel);
  ONNC_UNROLLED for (int j = 0; j < ONNC_LINE_TILE; j++) {
    const onnc_results at = onnc_results_from(tile->first, j * tile->apart, channel);
    if (j < tile->count) onnc_finish_sums(at, y[j], lanes);
  }
}

#define LINE_TRANSFORM(name, points)                                                               \
  ONNC_INTERNAL void onnc_##name##_##points(const line_tile *given, float *planes, int32_t plane,  \
                                            int32_t channels) {                                    \
    const line_tile tile = *given;                                                                 \
    int32_t channel = 0;                                                                           \
    ONNC_ROLLED for (; channel + ONNC_LANES <= channels; channel += ONNC_LANES) {                  \
      name(&tile, planes, plane, channel, ONNC_LANES, points);                                     \
    }                                                                                              \
    if (channel < channels) name(&tile, planes, plane, channel, channels - channel, points);       \
  }
#define LINE_TRANSFORMS(points) LINE_TRANSFORM(line_read, points) LINE_TRANSFORM(line_write, points)
LINE_TRANSFORMS(5)
LINE_TRANSFORMS(6)
LINE_TRANSFORMS(7)
LINE_TRANSFORMS(8)

/* How many pixels' channels a point's product sums over. The point at infinity sees only the last
   tap of each segment, which the kernel may not reach. */
ONNC_INLINE int32_t line_depth(onnc_line_cut cut, int32_t point) {
  if (point < cut.points - 1) return cut.segments * cut.stride;
  const int32_t last = (cut.segments - 1) * ONNC_LINE_TILE + cut.points - ONNC_LINE_TILE;
  return (cut.segments - 1) * cut.stride + onnc_max(cut.taps - last * cut.stride, 0);
}

/* Some tiles in a row, of one line and group. */
typedef struct {
  const onnc_winograd1d_args *args;
  int32_t group, line, first, tiles; /* `first` is the column of their first output. */
  /* For each point, a plane of tiles by channels. */
  float *inputs, *products, *zeros;
  int32_t input_plane, product_plane;
} line_block;

ONNC_NOINLINE void line_read_block(const line_block *block) {
  const onnc_winograd1d_args *args = block->args;
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const onnc_line line = onnc_line_at(g, block->line);
  const bool exists = onnc_is_inside(line.depth, 0) && onnc_is_inside(line.height, 0);
  const int32_t offset = block->group * layer->source.group_stride + line.offset;
  const int32_t stride = args->cut.stride, apart = stride * g->dilation[ONNC_WIDTH];
  float *to = block->inputs;
  ONNC_ROLLED for (int32_t slot = 0; slot < block->tiles + args->cut.segments - 1; slot++) {
    const int32_t first =
        block->first * stride + slot * ONNC_LINE_TILE * apart - g->pad[ONNC_WIDTH];
    ONNC_ROLLED for (int32_t step = 0; step < stride; step++, to += layer->inputs) {
      line_tile tile;
      ONNC_ROLLED for (int32_t i = 0; i < args->cut.points; i++) {
        const int32_t column = first + step + i * apart;
        const bool is_inside = exists && column >= 0 && column < g->input[ONNC_WIDTH];
        tile.inputs[i] = is_inside ? (const float *)layer->source.data + offset +
                                         column * g->input_stride[ONNC_WIDTH]
                                   : block->zeros;
      }
      args->read(&tile, to, block->input_plane, layer->inputs);
    }
  }
}

ONNC_NOINLINE void line_write_block(const line_block *block, int32_t column, int32_t n) {
  const onnc_winograd1d_args *args = block->args;
  const onnc_geometry *g = &args->layer.geometry;
  const int32_t width = g->output[ONNC_WIDTH], apart = g->dilation[ONNC_WIDTH];
  const int32_t count =
      onnc_min(block->tiles * ONNC_LINE_TILE, onnc_ceil_div(width - block->first, apart));
  const onnc_index corner = {0, block->group, block->line * width + block->first, column};
  onnc_results first = onnc_results_at(&args->output, &args->layer.epilogue, corner);
  ONNC_ROLLED for (int32_t slot = 0; slot < block->tiles; slot++) {
    const line_tile tile = {.first = onnc_results_from(first, slot * ONNC_LINE_TILE * apart, 0),
                            .count = count - slot * ONNC_LINE_TILE,
                            .apart = apart};
    args->write(&tile, block->products + slot * args->block_columns, block->product_plane, n);
  }
  first.row_stride *= apart;
  onnc_activate(first, count, n);
}

/* Brings the pixels from `first` on into the cache, since phases would hop through them. */
ONNC_NOINLINE void line_fetch(const line_block *block, int32_t count) {
  const onnc_winograd1d_args *args = block->args;
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t width = g->output[ONNC_WIDTH];
  const onnc_index corner = {0, block->group, block->line * width + block->first, 0};
  const onnc_results at = onnc_results_at(&args->output, &layer->epilogue, corner);
  count = onnc_min(count, width - block->first);
  onnc_fetch(at.data, count, at.row_stride, layer->outputs);
  if (at.residual) onnc_fetch(at.residual, count, at.epilogue->residual.row_stride, layer->outputs);
  const onnc_line line = onnc_line_at(g, block->line);
  const int32_t stride = g->input_stride[ONNC_WIDTH];
  if (!onnc_is_inside(line.depth, 0) || !onnc_is_inside(line.height, 0)) return;
  const float *source =
      (const float *)layer->source.data + block->group * layer->source.group_stride;
  const int32_t first = block->first * args->cut.stride;
  count = onnc_min(count * args->cut.stride, g->input[ONNC_WIDTH] - first);
  if (count > 0) onnc_fetch(source + line.offset + first * stride, count, stride, layer->inputs);
}

static void line_convolve(const line_block *block) {
  static const onnc_epilogue none = {.low = -__builtin_inff(), .high = __builtin_inff()};
  const onnc_winograd1d_args *args = block->args;
  const onnc_layer *layer = &args->layer;
  const int32_t row = args->cut.stride * layer->inputs, k = args->cut.segments * row;
  const int32_t padded = onnc_ceil_div(layer->outputs, ONNC_LANES) * ONNC_LANES;
  line_read_block(block);
  for (int32_t column = 0; column < padded; column += args->block_columns) {
    const int32_t n = onnc_min(padded - column, args->block_columns);
    for (int32_t point = 0; point < args->cut.points; point++) {
      const int32_t terms = layer->inputs * line_depth(args->cut, point);
      const float *filters = (const float *)layer->weights + point * layer->groups * padded * k +
                             (block->group * padded + column) * terms;
      const onnc_results c = {.epilogue = &none,
                              .data = block->products + point * block->product_plane,
                              .row_stride = args->block_columns};
      onnc_gemm(&(onnc_gemm_args){block->inputs + point * block->input_plane, filters, c, row,
                                  block->tiles, n, terms});
    }
    line_write_block(block, column, onnc_min(n, layer->outputs - column));
  }
}

ONNC_INTERNAL void onnc_winograd1d(const onnc_winograd1d_args *args, const onnc_task *task) {
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t width = g->output[ONNC_WIDTH], phases = g->dilation[ONNC_WIDTH];
  if (width == 0) return;
  line_block block = {
      .args = args,
      .inputs = task->scratch,
      .input_plane =
          (args->block_tiles + args->cut.segments - 1) * args->cut.stride * layer->inputs +
          LINE_GAP,
      .product_plane = args->block_tiles * args->block_columns + LINE_GAP,
  };
  block.products = block.inputs + args->cut.points * block.input_plane;
  block.zeros = block.products + args->cut.points * block.product_plane;
  onnc_clear(block.zeros, layer->inputs);

  /* A span holds a tile of each phase. */
  const int32_t span = ONNC_LINE_TILE * phases, spans = onnc_ceil_div(width, span);
  const int32_t lines = onnc_line_count(g);
  const onnc_range own = onnc_range_of(task, layer->groups * lines * spans);
  for (int32_t next = own.begin, count; next < own.end; next += count) {
    const int32_t start = next % spans * span;
    count = onnc_even_block(onnc_min(own.end - next, spans - next % spans), args->block_tiles);
    block.group = next / spans / lines;
    block.line = next / spans % lines;
    block.first = start;
    line_fetch(&block, count * span);
    for (; block.first < onnc_min(start + phases, width); block.first++) {
      block.tiles = onnc_min(count, onnc_ceil_div(width - block.first, span));
      line_convolve(&block);
    }
  }
}

/* G: what a tap counts for at a point. At a place, that is its power over Bt's value there. */
static float line_weight(int32_t points, int32_t point, int32_t tap) {
  if (point == points - 1) return tap == points - ONNC_LINE_TILE;
  double weight = 1;
  ONNC_ROLLED for (int32_t i = 0; i < tap; i++) weight *= line_powers[point][1];
  ONNC_ROLLED for (int32_t i = 0; i < points - 1; i++) {
    if (i != point) weight /= line_powers[point][1] - line_powers[i][1];
  }
  return (float)weight;
}

ONNC_NOINLINE void line_add_tap(float *to, const float *from, int32_t count, float weight) {
  ONNC_ROLLED for (int32_t i = 0; i < count; i += ONNC_LANES) {
    onnc_store(to + i, onnc_load(to + i) + onnc_load(from + i) * weight);
  }
}

ONNC_INTERNAL void onnc_winograd1d_filters(const onnc_winograd1d_filters_args *args,
                                           const onnc_task *task) {
  const onnc_line_cut cut = args->cut;
  const int32_t run = args->inputs * ONNC_LANES;
  const onnc_range own = onnc_range_of(task, cut.points * args->panels);
  for (int32_t index = own.begin; index < own.end; index++) {
    const int32_t point = index / args->panels, panel = index % args->panels;
    const int32_t depth = line_depth(cut, point);
    float *to = args->output + (point * args->panels * line_depth(cut, 0) + panel * depth) * run;
    const float *from = args->filters + panel * cut.taps * run;
    onnc_clear(to, depth * run);
    for (int32_t tap = 0; tap < cut.taps; tap++) {
      const int32_t segment = onnc_min(tap / cut.stride / ONNC_LINE_TILE, cut.segments - 1);
      const int32_t place = segment * cut.stride + tap % cut.stride;
      if (place >= depth) continue;
      line_add_tap(to + place * run, from + tap * run, run,
                   line_weight(cut.points, point, tap / cut.stride - segment * ONNC_LINE_TILE));
    }
  }
}
