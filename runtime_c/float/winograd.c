/* Winograd convolution: Y = At [(G g Gt) . (Bt d B)] A, for a tile Y of outputs and the patch d of
   inputs under it. The product is taken point by point and summed over input channels, which is
   one matrix product for each point.

   Polynomials are evaluated at 0, 1, -1 and infinity for F(2,3), and also at 2 and -2 for F(4,3),
   F(3,4) and F(2,5). F(4,3) then takes 36 multiplications for 16 outputs, where the direct way
   takes 144.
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
  const onnc_vf32 sum_2 = m[3] + m[4], difference_2 = m[3] - m[4];
  y[0] = m[0] + sum_1 + sum_2;
  y[1] = onnc_madd(difference_2, onnc_splat(2), difference_1);
  if (tile > 2) y[2] = onnc_madd(sum_2, onnc_splat(4), sum_1);
  if (tile > 3) y[3] = onnc_madd(difference_2, onnc_splat(8), difference_1);
  y[tile - 1] += m[5];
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
WINOGRAD_TRANSFORM(onnc_winograd_read_6, winograd_input, 6)
WINOGRAD_TRANSFORM(onnc_winograd_write_4_to_2, winograd_output, 4, 2)
WINOGRAD_TRANSFORM(onnc_winograd_write_6_to_2, winograd_output, 6, 2)
WINOGRAD_TRANSFORM(onnc_winograd_write_6_to_3, winograd_output, 6, 3)
WINOGRAD_TRANSFORM(onnc_winograd_write_6_to_4, winograd_output, 6, 4)

/* One task's work on one group. */
typedef struct {
  const onnc_winograd_args *args;
  onnc_tiling tiling;
  int32_t group, points;
  /* For each point, a plane of tiles by channels. */
  float *inputs, *products;
  int32_t input_plane, product_plane;
  /* What is read and written in place of the pixels beyond the image. */
  float *zeros, *waste;
} winograd_job;

static void winograd_read_tile(const winograd_job *job, int32_t tile, int32_t slot) {
  const onnc_layer *layer = &job->args->layer;
  const float *source = (const float *)layer->source.data + job->group * layer->source.group_stride;
  winograd_pixels pixels;
  onnc_find_patch(pixels.inputs, &job->tiling, tile, job->points, source, sizeof(float),
                  job->zeros);
  job->args->read(&pixels, job->inputs + slot * layer->inputs, job->input_plane, layer->inputs);
}

static void winograd_write_tile(const winograd_job *job, int32_t index, int32_t slot,
                                onnc_range columns) {
  const onnc_winograd_args *args = job->args;
  const onnc_epilogue *epilogue = &args->layer.epilogue;
  const int32_t width = args->layer.geometry.output[ONNC_WIDTH];
  const int32_t side = args->tile, channels = columns.end - columns.begin;
  const onnc_tile tile = onnc_tile_at(&job->tiling, index);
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
      const int32_t pixel = y * width + x;
      pixels.outputs[y * side + x] = inside ? first.data + pixel * first.row_stride : job->waste;
      pixels.residuals[y * side + x] = inside && first.residual
                                           ? first.residual + pixel * epilogue->residual.row_stride
                                           : job->zeros;
    }
  }
  args->write(&pixels, job->products + slot * channels, job->product_plane, channels);
  onnc_activate_tile(first, &job->tiling, tile, channels);
}

/* The weights lie by group, by block of columns, and then by point. */
static void winograd_multiply(const winograd_job *job, int32_t tiles, onnc_range columns) {
  const onnc_layer *layer = &job->args->layer;
  const int32_t planes = job->points * job->points, k = layer->inputs;
  const int32_t unit = job->args->block_columns, block = columns.begin / unit * unit;
  const int32_t block_width = onnc_min(unit, layer->outputs - block);
  const int32_t n = columns.end - columns.begin;
  const float *weights =
      (const float *)layer->weights + (job->group * layer->outputs + block) * planes * k;
  const float *end = (const float *)layer->weights + layer->groups * layer->outputs * planes * k;
  static const onnc_epilogue none = {.low = -__builtin_inff(), .high = __builtin_inff()};
  onnc_gemm_args gemm = {
      .c = {.epilogue = &none, .row_stride = n}, .a_stride = k, .m = tiles, .n = n, .k = k};
  for (int32_t point = 0; point < planes; point++) {
    gemm.a = job->inputs + point * job->input_plane;
    gemm.b = weights + (point * block_width + columns.begin - block) * k;
    gemm.c.data = job->products + point * job->product_plane;
    const float *next = gemm.b + onnc_min(block_width * k, (int32_t)(end - gemm.b));
    onnc_gemm_before(&gemm, (onnc_floats){next, onnc_min(n * k, (int32_t)(end - next))});
  }
}

static void winograd_block(const winograd_job *job, onnc_range tiles, onnc_range all_columns) {
  const int32_t count = tiles.end - tiles.begin, unit = job->args->block_columns;
  for (int32_t slot = 0; slot < count; slot++) winograd_read_tile(job, tiles.begin + slot, slot);
  for (onnc_range columns = all_columns; columns.begin < all_columns.end;
       columns.begin = columns.end) {
    columns.end = onnc_min((columns.begin / unit + 1) * unit, all_columns.end);
    winograd_multiply(job, count, columns);
    for (int32_t slot = 0; slot < count; slot++) {
      winograd_write_tile(job, tiles.begin + slot, slot, columns);
    }
  }
}

ONNC_INTERNAL void onnc_winograd(const onnc_winograd_args *args, const onnc_task *task) {
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  winograd_job job = {
      .args = args,
      .points = args->tile + g->kernel[ONNC_WIDTH] - 1,
      .tiling = onnc_tiling_of(g, args->tile),
      .inputs = task->scratch,
      .input_plane = args->block_tiles * layer->inputs + PLANE_GAP,
      .product_plane = args->block_tiles * args->block_columns + PLANE_GAP,
  };
  job.products = job.inputs + job.points * job.points * job.input_plane;
  job.waste = job.products + job.points * job.points * job.product_plane;
  job.zeros = job.waste + args->block_columns;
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

/* One vector of output channels. Each point's results lie `plane` after those of the point before.
 */
ONNC_INLINE void filters_panel(float *output, int32_t plane, const float *panel, int32_t inputs,
                               const int side, const int points) {
  const int32_t tap = inputs * ONNC_LANES;
  ONNC_ROLLED for (int32_t at = 0; at < tap; at += ONNC_LANES) {
    onnc_vf32 half[ONNC_MAX_POINTS][MAX_SIDE], g[MAX_SIDE], u[ONNC_MAX_POINTS];
    ONNC_ROLLED for (int y = 0; y < side; y++) {
      ONNC_UNROLLED for (int x = 0; x < side; x++) g[x] =
          onnc_load(panel + (y * side + x) * tap + at);
      filters_evaluate(u, g, side, points);
      ONNC_UNROLLED for (int x = 0; x < points; x++) half[x][y] = u[x];
    }
    ONNC_ROLLED for (int x = 0; x < points; x++) {
      filters_evaluate(u, half[x], side, points);
      ONNC_UNROLLED for (int y = 0; y < points; y++) {
        onnc_store(output + (x * points + y) * plane + at, u[y]);
      }
    }
  }
}

ONNC_NOINLINE void filters_any_panel(const onnc_winograd_filters_args *args, float *output,
                                     int32_t plane, const float *panel) {
  if (args->side == 5) {
    filters_panel(output, plane, panel, args->inputs, 5, 6);
  } else if (args->side == 4) {
    filters_panel(output, plane, panel, args->inputs, 4, 6);
  } else if (args->tile == 4) {
    filters_panel(output, plane, panel, args->inputs, 3, 6);
  } else {
    filters_panel(output, plane, panel, args->inputs, 3, 4);
  }
}

ONNC_INTERNAL void onnc_winograd_filters(const onnc_winograd_filters_args *args,
                                         const onnc_task *task) {
  const int32_t points = args->tile + args->side - 1, inputs = args->inputs;
  const onnc_range range = onnc_range_of(task, args->groups * args->outputs / ONNC_LANES);
  for (int32_t panel = range.begin; panel < range.end; panel++) {
    const int32_t filter = panel * ONNC_LANES, column = filter % args->outputs;
    const int32_t within = column % args->block_columns;
    const int32_t width = onnc_min(args->block_columns, args->outputs - (column - within));
    float *output = args->output + ((filter - within) * points * points + within) * inputs;
    filters_any_panel(args, output, width * inputs,
                      args->filters + filter * args->side * args->side * inputs);
  }
}
