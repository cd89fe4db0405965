/* Winograd convolution: Y = At [(G g Gt) . (Bt d B)] A, for a tile Y of outputs and the patch d of
   inputs under it. The product is taken point by point and summed over input channels, which is
   one matrix product for each point.

   Polynomials are evaluated at 0, 1, -1 and infinity for F(2,3), and also at 2 and -2 for F(4,3),
   F(3,4) and F(2,5). F(4,3) then takes 36 multiplications for 16 outputs, where the direct way
   takes 144.
 */
#include "float/gemm.h"

/* Without the gap, planes would often lie a power of two apart and share a set of the cache. */
enum { MAX_POINTS = 6, PLANE_GAP = 16 };

/* Bt d */
ONNC_INLINE void winograd_evaluate(onnc_vector *t, const onnc_vector *d, const int points) {
  if (points == 4) {
    t[0] = d[0] - d[2];
    t[1] = d[1] + d[2];
    t[2] = d[2] - d[1];
    t[3] = d[3] - d[1];
    return;
  }
  const onnc_vector minus_4 = onnc_splat(-4);
  const onnc_vector even_1 = onnc_madd(d[2], minus_4, d[4]), even_2 = d[4] - d[2];
  const onnc_vector odd_1 = onnc_madd(d[1], minus_4, d[3]), half_odd_2 = d[3] - d[1];
  const onnc_vector odd_2 = half_odd_2 + half_odd_2;
  t[0] = onnc_madd(d[2] - d[0], minus_4, even_2);
  t[1] = even_1 + odd_1;
  t[2] = even_1 - odd_1;
  t[3] = even_2 + odd_2;
  t[4] = even_2 - odd_2;
  t[5] = onnc_madd(half_odd_2, minus_4, d[5] - d[3]);
}

/* At m */
ONNC_INLINE void winograd_interpolate(onnc_vector *y, const onnc_vector *m, const int points,
                                      const int tile) {
  const onnc_vector sum_1 = m[1] + m[2], difference_1 = m[1] - m[2];
  if (points == 4) {
    y[0] = m[0] + sum_1;
    y[1] = difference_1 + m[3];
    return;
  }
  const onnc_vector sum_2 = m[3] + m[4], difference_2 = m[3] - m[4];
  y[0] = m[0] + sum_1 + sum_2;
  y[1] = onnc_madd(difference_2, onnc_splat(2), difference_1);
  if (tile > 2) y[2] = onnc_madd(sum_2, onnc_splat(4), sum_1);
  if (tile > 3) y[3] = onnc_madd(difference_2, onnc_splat(8), difference_1);
  y[tile - 1] += m[5];
}

/* The pixels of one tile or patch, row by row. */
typedef struct onnc_winograd_pixels {
  const float *inputs[MAX_POINTS * MAX_POINTS];
  float *outputs[4 * 4];
  const float *residuals[4 * 4], *bias;
  bool has_residual;
  float low, high;
} winograd_pixels;

ONNC_INLINE void winograd_input(const winograd_pixels *pixels, float *planes, int32_t plane,
                                int32_t channels, const int points) {
  ONNC_ROLLED for (int32_t c = 0; c < channels; c += ONNC_LANES) {
    onnc_vector half[MAX_POINTS][MAX_POINTS], d[MAX_POINTS], t[MAX_POINTS];
    onnc_vector(*halves)[MAX_POINTS] = half;
    ONNC_OPAQUE(pixels);
    ONNC_OPAQUE(halves);
    ONNC_UNROLLED for (int y = 0; y < points; y++) {
      ONNC_UNROLLED for (int x = 0; x < points; x++) {
        d[x] = onnc_load(pixels->inputs[y * points + x] + c);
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
    onnc_vector half[4][MAX_POINTS], m[MAX_POINTS], result[4];
    onnc_vector(*halves)[MAX_POINTS] = half;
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
    const onnc_vector low = onnc_splat(pixels->low), high = onnc_splat(pixels->high);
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

/* One thread's work on one group. */
typedef struct {
  const onnc_winograd_args *args;
  int32_t group, points, tiles_down, tiles_across;
  /* For each point, a plane of tiles by channels. */
  float *inputs, *products;
  int32_t input_plane, product_plane;
  /* What is read and written in place of the pixels beyond the image. */
  float *zeros, *waste;
} winograd_job;

typedef struct {
  int32_t image, y, x;
} winograd_corner;

ONNC_INLINE winograd_corner winograd_corner_of(const winograd_job *job, int32_t tile) {
  const int32_t row = tile / job->tiles_across, side = job->args->tile;
  return (winograd_corner){row / job->tiles_down, row % job->tiles_down * side,
                           tile % job->tiles_across * side};
}

static void winograd_read_tile(const winograd_job *job, int32_t tile, int32_t slot) {
  const onnc_layer *layer = &job->args->layer;
  const onnc_geometry *g = &layer->geometry;
  const winograd_corner corner = winograd_corner_of(job, tile);
  const float *image =
      layer->source + corner.image * g->image_step + job->group * layer->source_group;
  const int32_t top = corner.y - g->pad[ONNC_HEIGHT], left = corner.x - g->pad[ONNC_WIDTH];
  const uint32_t height = g->input[ONNC_HEIGHT], width = g->input[ONNC_WIDTH];
  const int32_t points = job->points, down = g->step[ONNC_HEIGHT], across = g->step[ONNC_WIDTH];
  winograd_pixels pixels;
  const float **input = pixels.inputs;
  ONNC_ROLLED for (int32_t y = top; y < top + points; y++) {
    const uint32_t inside = (uint32_t)y < height ? width : 0;
    ONNC_ROLLED for (int32_t x = left; x < left + points; x++) {
      *input++ = (uint32_t)x < inside ? image + (y * down + x * across) : job->zeros;
    }
  }
  job->args->read(&pixels, job->inputs + slot * layer->inputs, job->input_plane, layer->inputs);
}

static void winograd_write_tile(const winograd_job *job, int32_t tile, int32_t slot,
                                onnc_range columns) {
  const onnc_winograd_args *args = job->args;
  const onnc_layer *layer = &args->layer;
  const int32_t height = layer->geometry.output[ONNC_HEIGHT];
  const int32_t width = layer->geometry.output[ONNC_WIDTH];
  const winograd_corner corner = winograd_corner_of(job, tile);
  const int32_t side = args->tile, channels = columns.end - columns.begin;
  const int32_t tall = onnc_min(side, height - corner.y), wide = onnc_min(side, width - corner.x);
  const int32_t first = (corner.image * height + corner.y) * width + corner.x;
  float *output = onnc_pixel(&args->output, first, job->group) + columns.begin;
  const float *residual =
      onnc_offset(onnc_pixel(&layer->residual, first, job->group), columns.begin);
  const float *bias = onnc_pixel(&layer->bias, 0, job->group);

  winograd_pixels pixels;
  pixels.bias = bias ? bias + columns.begin : job->zeros;
  pixels.has_residual = residual;
  pixels.low = layer->finish.low;
  pixels.high = layer->finish.high;
  ONNC_ROLLED for (int32_t y = 0; y < side; y++) {
    ONNC_ROLLED for (int32_t x = 0; x < side; x++) {
      const bool inside = y < tall && x < wide;
      const int32_t pixel = y * width + x;
      pixels.outputs[y * side + x] = inside ? output + pixel * args->output.pixel : job->waste;
      pixels.residuals[y * side + x] =
          inside && residual ? residual + pixel * layer->residual.pixel : job->zeros;
    }
  }
  args->write(&pixels, job->products + slot * channels, job->product_plane, channels);
  for (int32_t y = 0; layer->finish.activation && y < tall; y++) {
    layer->finish.activation(pixels.outputs[y * side], wide, args->output.pixel, channels);
  }
}

/* The weights lie by group, by block of columns, and then by point. */
static void winograd_multiply(const winograd_job *job, int32_t tiles, onnc_range columns) {
  const onnc_layer *layer = &job->args->layer;
  const int32_t planes = job->points * job->points, depth = layer->inputs;
  const int32_t unit = job->args->block_columns, block = columns.begin / unit * unit;
  const int32_t block_width = onnc_min(unit, layer->outputs - block);
  const float *weights = layer->weights + (job->group * layer->outputs + block) * planes * depth;
  onnc_product product = {
      .left_row = depth,
      .output_row = columns.end - columns.begin,
      .rows = tiles,
      .columns = columns.end - columns.begin,
      .depth = depth,
      .finish = {-__builtin_inff(), __builtin_inff(), NULL},
  };
  for (int32_t point = 0; point < planes; point++) {
    product.left = job->inputs + point * job->input_plane;
    product.right = weights + (point * block_width + columns.begin - block) * depth;
    product.output = job->products + point * job->product_plane;
    onnc_gemm(&product);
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
      .tiles_down = onnc_ceil_div(g->output[ONNC_HEIGHT], args->tile),
      .tiles_across = onnc_ceil_div(g->output[ONNC_WIDTH], args->tile),
      .inputs = task->scratch,
      .input_plane = args->block_tiles * layer->inputs + PLANE_GAP,
      .product_plane = args->block_tiles * args->block_columns + PLANE_GAP,
  };
  job.products = job.inputs + job.points * job.points * job.input_plane;
  job.waste = job.products + job.points * job.points * job.product_plane;
  job.zeros = job.waste + args->block_columns;
  onnc_clear(job.zeros, onnc_max(layer->inputs, args->block_columns));

  /* Threads that divide the columns each transform all inputs, so they prefer to divide tiles. */
  const int32_t tiles = g->batch * job.tiles_down * job.tiles_across;
  onnc_portion mine = onnc_portion_of(task, layer->groups, tiles, layer->outputs);
  if (tiles >= 10 * task->count) {
    mine = (onnc_portion){{0, layer->groups}, onnc_range_of(task, tiles), {0, layer->outputs}};
  }
  if (mine.columns.begin == mine.columns.end) return;
  for (job.group = mine.products.begin; job.group < mine.products.end; job.group++) {
    for (onnc_range block = mine.rows; block.begin < mine.rows.end; block.begin = block.end) {
      block.end = block.begin + onnc_even_block(mine.rows.end - block.begin, args->block_tiles);
      winograd_block(&job, block, mine.columns);
    }
  }
}
