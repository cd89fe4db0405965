/* Winograd convolution: Y = At [(G g Gt) . (Bt d B)] A, for a tile Y of outputs and the patch d of
   inputs under it. The product is taken point by point and summed over input channels, which is
   one matrix product for each point.

   Polynomials are evaluated at 0, 1, -1 and infinity for F(2,3), and also at 2 and -2 for F(4,3),
   F(3,4) and F(2,5). F(4,3) then takes 36 multiplications for 16 outputs, where the direct way
   takes 144.

   The point at infinity counts only towards a tile's last output. Where the image is no whole
   number of tiles, several are therefore one output short, and skip it.

   A 3x3 kernel at stride 2 is four kernels at stride 1, one for each phase of the input's rows and
   columns. Those are the channels of one F(4,2), at 0, 1, -1, 2 and infinity. An odd phase has only
   one tap, which is 0 at infinity, so 81 multiplications are left of the direct way's 144.
 */
#include "float/winograd.h"
#include "float/gemm.h"
#include "tiling.h"

/* Without the gap, planes would often lie a power of two apart and share a set of the cache. */
enum { MAX_TILE = 4, MAX_SIDE = 5, PLANE_GAP = ONNC_CACHE_LINE / sizeof(float) };

/* Bt d */
ONNC_INLINE void winograd_evaluate(onnc_vf32 *t, const onnc_vf32 *d, const int points) {
  if (points == 4) {
    t[0] = d[0] - d[2];
    t[1] = d[1] + d[2];
    t[2] = d[2] - d[1];
    t[3] = d[3] - d[1];
    return;
  }
  if (points == 5) {
    t[3] = d[3] - d[1];
    t[0] = onnc_madd(d[0] - d[2], onnc_splat(2), t[3]);
    t[1] = t[3] - (d[1] + d[2]);
    t[2] = onnc_madd(d[1] - d[2], onnc_splat(3), t[3]);
    t[4] = d[4] - d[2] - (t[3] + t[3]);
    return;
  }
  const onnc_vf32 minus_4 = onnc_splat(-4);
  const onnc_vf32 even_1 = onnc_madd(d[2], minus_4, d[4]), even_2 = d[4] - d[2];
  const onnc_vf32 odd_1 = onnc_madd(d[1], minus_4, d[3]), half_odd_2 = d[3] - d[1];
  const onnc_vf32 odd_2 = half_odd_2 + half_odd_2;
  t[0] = onnc_madd(d[2] - d[0], minus_4, even_2);
  t[1] = even_1 + odd_1;
  t[2] = even_1 - odd_1;
  t[3] = even_2 + odd_2;
  t[4] = even_2 - odd_2;
  t[5] = onnc_madd(half_odd_2, minus_4, d[5] - d[3]);
}

/* At m */
ONNC_INLINE void winograd_interpolate(onnc_vf32 *y, const onnc_vf32 *m, const int points,
                                      const int tile) {
  const onnc_vf32 sum_1 = m[1] + m[2], difference_1 = m[1] - m[2];
  if (points == 4) {
    y[0] = m[0] + sum_1;
    y[1] = difference_1 + m[3];
    return;
  }
  const onnc_vf32 sum_2 = points == 5 ? m[3] : m[3] + m[4],
                  difference_2 = points == 5 ? m[3] : m[3] - m[4];
  y[0] = m[0] + sum_1 + sum_2;
  y[1] = onnc_madd(difference_2, onnc_splat(2), difference_1);
  if (tile > 2) y[2] = onnc_madd(sum_2, onnc_splat(4), sum_1);
  if (tile > 3) y[3] = onnc_madd(difference_2, onnc_splat(8), difference_1);
  y[tile - 1] += m[points - 1];
}

/* The pixels of one tile or patch, row by row. */
typedef struct onnc_winograd_pixels {
  const void *inputs[ONNC_MAX_POINTS * ONNC_MAX_POINTS];
  float *outputs[MAX_TILE * MAX_TILE];
  const float *residuals[MAX_TILE * MAX_TILE], *bias;
  bool has_residual;
  float low, high;
} winograd_pixels;

ONNC_INLINE void winograd_input(const winograd_pixels *pixels, float *planes, int32_t plane,
                                int32_t channels, const int points) {
  ONNC_ROLLED for (int32_t c = 0; c < channels; c += ONNC_LANES) {
    onnc_vf32 half[ONNC_MAX_POINTS][ONNC_MAX_POINTS], d[ONNC_MAX_POINTS], t[ONNC_MAX_POINTS];
    onnc_vf32(*halves)[ONNC_MAX_POINTS] = half;
    ONNC_OPAQUE(pixels);
    ONNC_OPAQUE(halves);
    ONNC_UNROLLED for (int y = 0; y < points; y++) {
      ONNC_UNROLLED for (int x = 0; x < points; x++) {
        d[x] = onnc_load((const float *)pixels->inputs[y * points + x] + c);
      }
      winograd_evaluate(t, d, points);
      ONNC_UNROLLED for (int x = 0; x < points; x++) halves[x][y] = t[x];
    }
    ONNC_OPAQUE(halves);
    float *to = planes + c;
    ONNC_UNROLLED for (int x = 0; x < points; x++) {
      ONNC_UNROLLED for (int y = 0; y < points; y++) d[y] = halves[x][y];
      winograd_evaluate(t, d, points);
      ONNC_UNROLLED for (int y = 0; y < points; y++, to += plane) {
        ONNC_OPAQUE(to);
        onnc_store(to, t[y]);
      }
    }
  }
}

ONNC_INLINE void winograd_output(const winograd_pixels *pixels, const float *planes, int32_t plane,
                                 int32_t channels, const int points, const int tile) {
  ONNC_ROLLED for (int32_t c = 0; c < channels; c += ONNC_LANES) {
    onnc_vf32 half[MAX_TILE][ONNC_MAX_POINTS], m[ONNC_MAX_POINTS], result[MAX_TILE];
    onnc_vf32(*halves)[ONNC_MAX_POINTS] = half;
    ONNC_OPAQUE(pixels);
    ONNC_OPAQUE(halves);
    const float *from = planes + c;
    ONNC_UNROLLED for (int x = 0; x < points; x++) {
      ONNC_UNROLLED for (int y = 0; y < points; y++, from += plane) {
        ONNC_OPAQUE(from);
        m[y] = onnc_load(from);
      }
      /* The point (1, 1) counts once towards every output, so the bias can ride on it. */
      if (x == 1) m[1] += onnc_load(pixels->bias + c);
      winograd_interpolate(result, m, points, tile);
      ONNC_UNROLLED for (int y = 0; y < tile; y++) halves[y][x] = result[y];
    }
    ONNC_OPAQUE(halves);
    const onnc_vf32 low = onnc_splat(pixels->low), high = onnc_splat(pixels->high);
    ONNC_UNROLLED for (int y = 0; y < tile; y++) {
      ONNC_UNROLLED for (int x = 0; x < points; x++) m[x] = halves[y][x];
      winograd_interpolate(result, m, points, tile);
      if (pixels->has_residual) {
        ONNC_UNROLLED for (int x = 0; x < tile; x++) {
          result[x] += onnc_load(pixels->residuals[y * tile + x] + c);
        }
      }
      ONNC_UNROLLED for (int x = 0; x < tile; x++) {
        onnc_store(pixels->outputs[y * tile + x] + c, onnc_clamp(result[x], low, high));
      }
    }
  }
}

#define WINOGRAD_TRANSFORM(name, body, ...)                                                        \
  ONNC_INTERNAL void name(const winograd_pixels *pixels, float *planes, int32_t plane,             \
                          int32_t channels) {                                                      \
    body(pixels, planes, plane, channels, __VA_ARGS__);                                            \
  }
WINOGRAD_TRANSFORM(onnc_winograd_read_4, winograd_input, 4)
WINOGRAD_TRANSFORM(onnc_winograd_read_5, winograd_input, 5)
WINOGRAD_TRANSFORM(onnc_winograd_read_6, winograd_input, 6)
WINOGRAD_TRANSFORM(onnc_winograd_write_4_to_2, winograd_output, 4, 2)
WINOGRAD_TRANSFORM(onnc_winograd_write_5_to_4, winograd_output, 5, 4)
WINOGRAD_TRANSFORM(onnc_winograd_write_6_to_2, winograd_output, 6, 2)
WINOGRAD_TRANSFORM(onnc_winograd_write_6_to_3, winograd_output, 6, 3)
WINOGRAD_TRANSFORM(onnc_winograd_write_6_to_4, winograd_output, 6, 4)

/* The phases at stride 2, as rows and columns, in an order that keeps the even ones of either axis
   together. */
enum { PHASES = 4 };
static const int8_t phase_rows[PHASES] = {0, 0, 1, 1}, phase_columns[PHASES] = {1, 0, 0, 1};

/* Those whose filters are not 0 at a point. Points count down each column. */
ONNC_INLINE onnc_range winograd_phases(int32_t point, int32_t points, int32_t stride) {
  if (stride == 1) return (onnc_range){0, 1};
  const bool last_column = point / points == points - 1, last_row = point % points == points - 1;
  return (onnc_range){last_column, last_row ? 2 : last_column ? 3 : PHASES};
}

/* The same, counted over all points. */
ONNC_INLINE int32_t winograd_planes(int32_t points, int32_t stride) {
  const int32_t side = stride == 1 ? points : 2 * points - 1;
  return side * side;
}

/* One task's work on one group. */
typedef struct {
  const onnc_winograd_args *args;
  onnc_tiling tiling;
  /* Each phase as an image of its own, and where that starts. */
  onnc_geometry phases[PHASES];
  int32_t phase_starts[PHASES];
  int32_t group, stride;
  /* For each point, a plane of tiles by channels. */
  float *inputs, *products;
  int32_t input_plane, product_plane;
  /* What is read and written in place of the pixels beyond the image. */
  float *zeros, *waste;
} winograd_job;

static void winograd_split_phases(winograd_job *job) {
  const int32_t stride = job->stride;
  ONNC_ROLLED for (int32_t phase = 0; phase < stride * stride; phase++) {
    onnc_geometry *g = &job->phases[phase];
    *g = job->args->layer.geometry;
    ONNC_ROLLED for (int axis = ONNC_HEIGHT; stride > 1 && axis <= ONNC_WIDTH; axis++) {
      const int32_t lead = g->pad[axis] - (axis == ONNC_HEIGHT ? phase_rows : phase_columns)[phase];
      const int32_t first = lead & 1;
      job->phase_starts[phase] += first * g->input_stride[axis];
      g->pad[axis] = (lead + first) / 2;
      g->input[axis] = (g->input[axis] - first + 1) / 2;
      g->input_stride[axis] *= 2;
    }
  }
}

static void winograd_read_tile(const winograd_job *job, int32_t tile, int32_t slot) {
  const onnc_layer *layer = &job->args->layer;
  const float *source = (const float *)layer->source.data + job->group * layer->source.group_stride;
  const int32_t phases = job->stride * job->stride;
  onnc_tiling tiling = job->tiling;
  winograd_pixels pixels;
  ONNC_ROLLED for (int32_t phase = 0; phase < phases; phase++) {
    tiling.geometry = &job->phases[phase];
    onnc_find_patch(pixels.inputs, &tiling, tile, job->args->points,
                    source + job->phase_starts[phase], sizeof(float), job->zeros);
    job->args->read(&pixels, job->inputs + (slot * phases + phase) * layer->inputs,
                    job->input_plane, layer->inputs);
  }
}

static void winograd_write_tile(const winograd_job *job, int32_t index, int32_t slot,
                                onnc_range columns) {
  const onnc_winograd_args *args = job->args;
  const onnc_epilogue *epilogue = &args->layer.epilogue;
  const int32_t across = job->tiling.across.gap,
                down = job->tiling.down.gap * job->tiling.across.size;
  const int32_t side = args->tile, channels = columns.end - columns.begin;
  const onnc_tile tile = onnc_tile_at(&job->tiling, index);
  if (tile.height == 0 || tile.width == 0) return;
  const onnc_index corner = {0, job->group, tile.pixel, columns.begin};
  const onnc_results first = onnc_results_at(&args->output, epilogue, corner);

  winograd_pixels pixels;
  pixels.bias = first.bias ? first.bias : job->zeros;
  pixels.has_residual = first.residual;
  pixels.low = epilogue->low;
  pixels.high = epilogue->high;
  ONNC_ROLLED for (int32_t y = 0; y < side; y++) {
    ONNC_ROLLED for (int32_t x = 0; x < side; x++) {
      const bool inside = y < tile.height && x < tile.width;
      const int32_t pixel = y * down + x * across;
      pixels.outputs[y * side + x] = inside ? first.data + pixel * first.row_stride : job->waste;
      pixels.residuals[y * side + x] = inside && first.residual
                                           ? first.residual + pixel * epilogue->residual.row_stride
                                           : job->zeros;
    }
  }
  args->write(&pixels, job->products + slot * channels, job->product_plane, channels);
  onnc_activate_tile(first, &job->tiling, tile, channels);
}

/* Where a block's tiles lie in the planes. Those of full width come first, and those of full height
   follow on from the `wide` ones that are not `tall`. */
typedef struct {
  uint8_t slots[ONNC_WINOGRAD_MAX_TILES];
  int32_t count, wide;
  onnc_range tall;
} winograd_order;

static void winograd_sort(winograd_order *order, const onnc_tiling *tiling, onnc_range tiles) {
  enum { WIDE, WIDE_AND_TALL, TALL, NEITHER, KINDS };
  int32_t next[KINDS] = {0};
  order->count = tiles.end - tiles.begin;
  ONNC_ROLLED for (int32_t i = 0; i < order->count; i++) {
    const onnc_tile tile = onnc_tile_at(tiling, tiles.begin + i);
    const bool wide = tile.width == tiling->side, tall = tile.height == tiling->side;
    order->slots[i] = wide ? (tall ? WIDE_AND_TALL : WIDE) : tall ? TALL : NEITHER;
    ONNC_UNROLLED for (int kind = 0; kind < KINDS; kind++) next[kind] += kind > order->slots[i];
  }
  order->wide = next[TALL];
  order->tall = (onnc_range){next[WIDE_AND_TALL], next[NEITHER]};
  ONNC_ROLLED for (int32_t i = 0; i < order->count; i++) order->slots[i] = next[order->slots[i]]++;
}

/* The weights lie by group, by block of columns, and then by point. */
static void winograd_multiply(const winograd_job *job, const winograd_order *order,
                              onnc_range columns) {
  const onnc_layer *layer = &job->args->layer;
  const int32_t points = job->args->points, stride = job->stride;
  const int32_t terms = winograd_planes(points, stride) * layer->inputs;
  const int32_t unit = job->args->block_columns, block = columns.begin / unit * unit;
  const int32_t block_width = onnc_min(unit, layer->outputs - block);
  const int32_t n = columns.end - columns.begin, skipped = columns.begin - block;
  const float *weights =
      (const float *)layer->weights + (job->group * layer->outputs + block) * terms;
  const float *end = (const float *)layer->weights + layer->groups * layer->outputs * terms;
  static const onnc_epilogue none = {.low = -__builtin_inff(), .high = __builtin_inff()};
  onnc_gemm_args gemm = {.c = {.epilogue = &none, .row_stride = n},
                         .a_stride = stride * stride * layer->inputs,
                         .n = n};
  for (int32_t point = 0; point < points * points; point++) {
    onnc_range rows = point % points == points - 1 ? order->tall : (onnc_range){0, order->count};
    if (point / points == points - 1) rows.end = onnc_min(rows.end, order->wide);
    const onnc_range phases = winograd_phases(point, points, stride);
    gemm.m = rows.end - rows.begin;
    gemm.k = (phases.end - phases.begin) * layer->inputs;
    gemm.a = job->inputs + point * job->input_plane + rows.begin * gemm.a_stride +
             phases.begin * layer->inputs;
    gemm.b = weights + skipped * gemm.k;
    gemm.c.data = job->products + point * job->product_plane + rows.begin * n;
    weights += block_width * gemm.k;
    const onnc_range coming = winograd_phases((point + 1) % (points * points), points, stride);
    const int32_t k = (coming.end - coming.begin) * layer->inputs;
    const float *next = weights + onnc_min(skipped * k, (int32_t)(end - weights));
    if (gemm.m)
      onnc_gemm_before(&gemm, (onnc_floats){next, onnc_min(n * k, (int32_t)(end - next)), 1, 0});
  }
}

static void winograd_block(const winograd_job *job, onnc_range tiles, onnc_range all_columns) {
  const int32_t unit = job->args->block_columns;
  winograd_order order;
  winograd_sort(&order, &job->tiling, tiles);
  for (int32_t i = 0; i < order.count; i++)
    winograd_read_tile(job, tiles.begin + i, order.slots[i]);
  for (onnc_range columns = all_columns; columns.begin < all_columns.end;
       columns.begin = columns.end) {
    columns.end = onnc_min((columns.begin / unit + 1) * unit, all_columns.end);
    winograd_multiply(job, &order, columns);
    for (int32_t i = 0; i < order.count; i++) {
      winograd_write_tile(job, tiles.begin + i, order.slots[i], columns);
    }
  }
}

ONNC_INTERNAL void onnc_winograd(const onnc_winograd_args *args, const onnc_task *task) {
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t stride = g->stride[ONNC_WIDTH], points = args->points;
  winograd_job job = {
      .args = args,
      .stride = stride,
      .tiling = onnc_tiling_of(g, args->tile),
      .inputs = task->scratch,
      .input_plane = args->block_tiles * stride * stride * layer->inputs + PLANE_GAP,
      .product_plane = args->block_tiles * args->block_columns + PLANE_GAP,
  };
  job.products = job.inputs + points * points * job.input_plane;
  job.waste = job.products + points * points * job.product_plane;
  job.zeros = job.waste + args->block_columns;
  winograd_split_phases(&job);
  onnc_clear(job.zeros, onnc_max(layer->inputs, args->block_columns));

  const onnc_partition part = onnc_partition_tiles(task, &job.tiling, layer, ONNC_GEMM_COLUMN_UNIT);
  if (part.columns.begin == part.columns.end) return;
  for (job.group = part.batch.begin; job.group < part.batch.end; job.group++) {
    for (onnc_range block = part.rows; block.begin < part.rows.end; block.begin = block.end) {
      block.end = block.begin + onnc_even_block(part.rows.end - block.begin, args->block_tiles);
      winograd_block(&job, block, part.columns);
    }
  }
}

/* G g: the filter's polynomial at each point, over that point's Lagrange denominator. */
ONNC_INLINE void filters_evaluate(onnc_vf32 *u, const onnc_vf32 *g, const int side,
                                  const int points) {
  if (points == 5) {
    u[0] = g[0] * (1.0f / 2);
    u[1] = (g[0] + g[1]) * (-1.0f / 2);
    u[2] = (g[0] - g[1]) * (-1.0f / 6);
    u[3] = (g[0] + g[1] * 2) * (1.0f / 6);
    u[4] = g[1];
    return;
  }
  onnc_vf32 even_1 = g[0] + g[2], odd_1 = g[1];
  onnc_vf32 even_2 = g[0] + g[2] * 4, odd_2 = g[1] * 2;
  if (side > 3) odd_1 += g[3], odd_2 += g[3] * 8;
  if (side > 4) even_1 += g[4], even_2 += g[4] * 16;
  const float at_0 = points == 4 ? 1 : 1.0f / 4, at_1 = points == 4 ? 1.0f / 2 : -1.0f / 6;
  u[0] = g[0] * at_0;
  u[1] = (even_1 + odd_1) * at_1;
  u[2] = (even_1 - odd_1) * at_1;
  u[3] = (even_2 + odd_2) * (1.0f / 24);
  u[4] = (even_2 - odd_2) * (1.0f / 24);
  u[points - 1] = g[side - 1];
}

/* One phase of one vector of output channels. Each point has its own `outputs`, or NULL. */
ONNC_INLINE void filters_panel(float *const *outputs, const float *panel, int32_t inputs,
                               int32_t phase, const int side, const int points) {
  const int stride = side == 2 ? 2 : 1, taps = side == 2 ? 3 : side;
  const int top = stride > 1 ? phase_rows[phase] : 0, left = stride > 1 ? phase_columns[phase] : 0;
  const int32_t tap = inputs * ONNC_LANES;
  ONNC_ROLLED for (int32_t at = 0; at < tap; at += ONNC_LANES) {
    onnc_vf32 half[ONNC_MAX_POINTS][MAX_SIDE], g[MAX_SIDE], u[ONNC_MAX_POINTS];
    ONNC_ROLLED for (int y = 0; y < side; y++) {
      ONNC_UNROLLED for (int x = 0; x < side; x++) {
        const int row = top + y * stride, column = left + x * stride;
        g[x] = row < taps && column < taps ? onnc_load(panel + (row * taps + column) * tap + at)
                                           : onnc_splat(0);
      }
      filters_evaluate(u, g, side, points);
      ONNC_UNROLLED for (int x = 0; x < points; x++) half[x][y] = u[x];
    }
    ONNC_ROLLED for (int x = 0; x < points; x++) {
      filters_evaluate(u, half[x], side, points);
      ONNC_UNROLLED for (int y = 0; y < points; y++) {
        float *output = outputs[x * points + y];
        if (stride == 1 || output) onnc_store(output + at, u[y]);
      }
    }
  }
}

ONNC_NOINLINE void filters_any_panel(const onnc_winograd_filters_args *args, float *const *outputs,
                                     const float *panel, int32_t phase) {
  if (args->stride == 2) {
    filters_panel(outputs, panel, args->inputs, phase, 2, 5);
  } else if (args->taps == 5) {
    filters_panel(outputs, panel, args->inputs, phase, 5, 6);
  } else if (args->taps == 4) {
    filters_panel(outputs, panel, args->inputs, phase, 4, 6);
  } else if (args->points == 6) {
    filters_panel(outputs, panel, args->inputs, phase, 3, 6);
  } else {
    filters_panel(outputs, panel, args->inputs, phase, 3, 4);
  }
}

ONNC_INTERNAL void onnc_winograd_filters(const onnc_winograd_filters_args *args,
                                         const onnc_task *task) {
  const int32_t points = args->points, stride = args->stride, inputs = args->inputs;
  const onnc_range range = onnc_range_of(task, args->groups * args->outputs / ONNC_LANES);
  for (int32_t panel = range.begin; panel < range.end; panel++) {
    const int32_t filter = panel * ONNC_LANES, column = filter % args->outputs;
    const int32_t within = column % args->block_columns;
    const int32_t width = onnc_min(args->block_columns, args->outputs - (column - within));
    for (int32_t phase = 0; phase < stride * stride; phase++) {
      float *outputs[ONNC_MAX_POINTS * ONNC_MAX_POINTS];
      float *plane = args->output + (filter - within) * winograd_planes(points, stride) * inputs;
      ONNC_ROLLED for (int32_t point = 0; point < points * points; point++) {
        const onnc_range phases = winograd_phases(point, points, stride);
        const int32_t k = (phases.end - phases.begin) * inputs;
        const bool has_phase = phase >= phases.begin && phase < phases.end;
        outputs[point] =
            has_phase ? plane + within * k + (phase - phases.begin) * inputs * ONNC_LANES : NULL;
        plane += width * k;
      }
      filters_any_panel(args, outputs, args->filters + filter * args->taps * args->taps * inputs,
                        phase);
    }
  }
}
