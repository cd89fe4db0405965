/* Winograd's F(4,3), as float/winograd.c explains it, in integers and without any error.

   Bt and At are whole. The rows of Bt sum to at most 10 in size, so a transformed input is at most
   100 * 255 and fits 16 bits. G is made whole by taking it 24 times, and fits too: see
   winograd_filters.c. Every output thus comes out 576 = 9 * 2^6 times too large, modulo 2^32. The 9
   goes by multiplying with its inverse, and the 2^6 by a shift, which leaves 26 right bits. */
#include "int8/gemm.h"

enum { EXACT_TILE = 4, EXACT_SIDE = 6, EXACT_POINTS = 36, EXACT_LANES = 8 };
enum { INVERSE_OF_9 = 0x38e38e39 };

typedef struct {
  const onnc_int8_winograd_args *args;
  int32_t tiles_down, tiles_across;
  int32_t *products; /* By tile, point and channel of one panel. */
  int16_t *inputs;   /* By point, tile and channel. */
  int32_t input_plane;
  uint8_t *padding; /* A pixel of zero points. */
} exact_job;

typedef struct {
  int32_t image, y, x;
} exact_corner;

ONNC_INLINE exact_corner exact_corner_of(const exact_job *job, int32_t tile) {
  const int32_t row = tile / job->tiles_across;
  return (exact_corner){row / job->tiles_down, row % job->tiles_down * EXACT_TILE,
                        tile % job->tiles_across * EXACT_TILE};
}

/* Bt d */
ONNC_INLINE void exact_evaluate(onnc_shorts *t, const onnc_shorts *d) {
  const onnc_shorts even_1 = d[4] - d[2] * 4, even_2 = d[4] - d[2];
  const onnc_shorts odd_1 = d[3] - d[1] * 4, half_odd_2 = d[3] - d[1], odd_2 = half_odd_2 * 2;
  t[0] = even_2 - (d[2] - d[0]) * 4;
  t[1] = even_1 + odd_1;
  t[2] = even_1 - odd_1;
  t[3] = even_2 + odd_2;
  t[4] = even_2 - odd_2;
  t[5] = d[5] - d[3] - half_odd_2 * 4;
}

/* At m, with the factor of 4 that the filters' last point had no room for. */
ONNC_INLINE void exact_interpolate(onnc_ints *y, const onnc_ints *m) {
  const onnc_ints sum_1 = m[1] + m[2], difference_1 = m[1] - m[2];
  const onnc_ints sum_2 = m[3] + m[4], difference_2 = (m[3] - m[4]) * 2;
  y[0] = m[0] + sum_1 + sum_2;
  y[1] = difference_1 + difference_2;
  y[2] = sum_1 + sum_2 * 4;
  y[3] = difference_1 + (difference_2 + m[5]) * 4;
}

ONNC_NOINLINE void exact_read_tile(const exact_job *job, int32_t tile, int16_t *planes) {
  const onnc_int8_layer *layer = &job->args->layer;
  const onnc_geometry *g = &layer->geometry;
  const exact_corner corner = exact_corner_of(job, tile);
  const uint8_t *image = (const uint8_t *)layer->source.data + corner.image * g->image_step;
  const int32_t top = corner.y - g->pad[ONNC_HEIGHT], left = corner.x - g->pad[ONNC_WIDTH];
  const uint32_t height = g->input[ONNC_HEIGHT], width = g->input[ONNC_WIDTH];
  const int32_t down = g->step[ONNC_HEIGHT], across = g->step[ONNC_WIDTH];
  const uint8_t *patch[EXACT_POINTS], **pixels = patch;
  ONNC_ROLLED for (int32_t y = top; y < top + EXACT_SIDE; y++) {
    const uint32_t inside = (uint32_t)y < height ? width : 0;
    ONNC_UNROLLED for (int i = 0; i < EXACT_SIDE; i++) {
      const int32_t x = left + i;
      *pixels++ = (uint32_t)x < inside ? image + (y * down + x * across) : job->padding;
    }
  }

  const onnc_shorts flip = (onnc_shorts){0} + onnc_flip(layer->source.is_signed);
  /* A constant transforms to 36 times itself at the point (1, 1), and to 0 elsewhere. */
  const onnc_shorts zero = (onnc_shorts){0} + (int16_t)(36 * onnc_unsigned_zero(&layer->source));
  const int32_t channels = layer->inputs, plane = job->input_plane;
  ONNC_ROLLED for (int32_t c = 0; c < channels; c += EXACT_LANES) {
    onnc_shorts half[EXACT_SIDE][EXACT_SIDE], d[EXACT_SIDE], t[EXACT_SIDE];
    ONNC_ROLLED for (int y = 0; y < EXACT_SIDE; y++) {
      const uint8_t **row = patch + y * EXACT_SIDE;
      onnc_shorts *to = &half[0][y];
      ONNC_OPAQUE(row);
      ONNC_OPAQUE(to);
      ONNC_UNROLLED for (int x = 0; x < EXACT_SIDE; x++) d[x] = onnc_widen(row[x] + c) ^ flip;
      exact_evaluate(t, d);
      ONNC_UNROLLED for (int x = 0; x < EXACT_SIDE; x++) to[x * EXACT_SIDE] = t[x];
    }
    int16_t *to = planes + c;
    ONNC_ROLLED for (int x = 0; x < EXACT_SIDE; x++) {
      const onnc_shorts *column = half[x];
      ONNC_OPAQUE(column);
      exact_evaluate(t, column);
      ONNC_UNROLLED for (int y = 0; y < EXACT_SIDE; y++, to += plane) * (onnc_shorts *)to = t[y];
    }
    *(onnc_shorts *)(planes + c + (EXACT_SIDE + 1) * plane) -= zero;
  }
}

ONNC_NOINLINE void exact_write_tile(const exact_job *job, int32_t tile, const onnc_ints *products,
                                    const onnc_int8_sink *sink) {
  onnc_ints half[EXACT_SIDE][EXACT_TILE][ONNC_PANEL_VECTORS], m[EXACT_SIDE], result[EXACT_TILE];
  onnc_ints sums[EXACT_TILE][EXACT_TILE][ONNC_PANEL_VECTORS];
  const int half_step = EXACT_TILE * ONNC_PANEL_VECTORS;
  ONNC_ROLLED for (int x = 0; x < EXACT_SIDE; x++) {
    ONNC_ROLLED for (int v = 0; v < ONNC_PANEL_VECTORS; v++) {
      const onnc_ints *from = products + x * EXACT_SIDE * ONNC_PANEL_VECTORS + v;
      onnc_ints *to = &half[x][0][v];
      ONNC_OPAQUE(from);
      ONNC_OPAQUE(to);
      ONNC_UNROLLED for (int y = 0; y < EXACT_SIDE; y++) m[y] = from[y * ONNC_PANEL_VECTORS];
      exact_interpolate(result, m);
      ONNC_UNROLLED for (int y = 0; y < EXACT_TILE; y++) to[y * ONNC_PANEL_VECTORS] = result[y];
    }
  }
  onnc_ints inverse = (onnc_ints){0} + INVERSE_OF_9;
  ONNC_OPAQUE(inverse);
  ONNC_ROLLED for (int i = 0; i < half_step; i++) {
    const onnc_ints *from = (const onnc_ints *)half + i, bias = sink->bias[i % ONNC_PANEL_VECTORS];
    onnc_ints *to = (onnc_ints *)sums + i;
    ONNC_OPAQUE(from);
    ONNC_OPAQUE(to);
    ONNC_UNROLLED for (int x = 0; x < EXACT_SIDE; x++) m[x] = from[x * half_step];
    exact_interpolate(result, m);
    ONNC_UNROLLED for (int x = 0; x < EXACT_TILE; x++) {
      to[x * half_step] = (result[x] * inverse >> 6) + bias;
    }
  }

  const int32_t *size = job->args->layer.geometry.output, width = size[ONNC_WIDTH];
  const exact_corner corner = exact_corner_of(job, tile);
  const int32_t tall = onnc_min(EXACT_TILE, size[ONNC_HEIGHT] - corner.y);
  const int32_t wide = onnc_min(EXACT_TILE, width - corner.x);
  const int32_t first = (corner.image * size[ONNC_HEIGHT] + corner.y) * width + corner.x;
  ONNC_ROLLED for (int32_t y = 0; y < tall; y++) {
    uint8_t *to = sink->data + (first + y * width) * sink->pixel_bytes;
    ONNC_ROLLED for (int32_t x = 0; x < wide; x++, to += sink->pixel_bytes) {
      const onnc_ints *pixel = sums[x][y];
      ONNC_OPAQUE(pixel);
      onnc_sink_pixel(sink, to, pixel);
    }
  }
}

/* The weights lie by panel, and then by point. */
static void exact_panel(const exact_job *job, onnc_range tiles, int32_t column) {
  static const onnc_int8_sink plain_sums = {
      .pixel_bytes = EXACT_POINTS * ONNC_PANEL * sizeof(int32_t), .channels = ONNC_PANEL};
  const onnc_int8_layer *layer = &job->args->layer;
  const int16_t *weights = (const int16_t *)layer->weights + column * EXACT_POINTS * layer->inputs;
  for (int32_t point = 0; point < EXACT_POINTS; point++) {
    const onnc_int8_product product = {
        .left = job->inputs + point * job->input_plane,
        .panel = weights + point * ONNC_PANEL * layer->inputs,
        .output = (uint8_t *)(job->products + point * ONNC_PANEL),
        .rows = tiles.end - tiles.begin,
        .pairs = layer->inputs / 2,
    };
    onnc_int8_wide_gemm(&product, &plain_sums);
  }
  onnc_int8_sink sink;
  onnc_open_sink(&sink, &job->args->output, &job->args->finish, 0, column, layer->outputs);
  for (int32_t tile = tiles.begin; tile < tiles.end; tile++) {
    const int32_t *products = job->products + (tile - tiles.begin) * EXACT_POINTS * ONNC_PANEL;
    exact_write_tile(job, tile, (const onnc_ints *)products, &sink);
  }
}

ONNC_INTERNAL void onnc_int8_winograd(const onnc_int8_winograd_args *args, const onnc_task *task) {
  const onnc_int8_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  exact_job job = {
      .args = args,
      .tiles_down = onnc_ceil_div(g->output[ONNC_HEIGHT], EXACT_TILE),
      .tiles_across = onnc_ceil_div(g->output[ONNC_WIDTH], EXACT_TILE),
      .products = task->scratch,
      /* With a gap, so that the planes do not all share one set of the cache. */
      .input_plane = args->block_tiles * layer->inputs + 2 * ONNC_PANEL,
  };
  job.inputs = (int16_t *)(job.products + args->block_tiles * EXACT_POINTS * ONNC_PANEL);
  job.padding = (uint8_t *)(job.inputs + EXACT_POINTS * job.input_plane);
  onnc_fill_bytes(job.padding, (uint8_t)*layer->source.zero, layer->inputs);

  /* Threads that divide the columns each transform all inputs, so they prefer to divide tiles. */
  const int32_t tiles = g->batch * job.tiles_down * job.tiles_across;
  onnc_portion mine = onnc_portion_in(task, 1, tiles, layer->outputs, ONNC_PANEL);
  if (tiles >= 10 * task->count) {
    mine = (onnc_portion){{0, 1}, onnc_range_of(task, tiles), {0, layer->outputs}};
  }
  for (onnc_range block = mine.rows; block.begin < mine.rows.end; block.begin = block.end) {
    block.end = block.begin + onnc_even_pairs(mine.rows.end - block.begin, args->block_tiles);
    for (int32_t tile = block.begin; tile < block.end; tile++) {
      exact_read_tile(&job, tile, job.inputs + (tile - block.begin) * layer->inputs);
    }
    for (int32_t column = mine.columns.begin; column < mine.columns.end; column += ONNC_PANEL) {
      exact_panel(&job, block, column);
    }
  }
}
