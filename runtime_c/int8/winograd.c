/* Winograd's F(4,3), as float/winograd.c explains it, in integers and without any error.

   Bt and At are whole. The rows of Bt sum to at most 10 in size, so a transformed input is at most
   100 * 255 and fits 16 bits. G is made whole by taking it 24 times, and fits too: see
   the filters below. Every output thus comes out 576 = 9 * 2^6 times too large, modulo 2^32. The 9
   goes by multiplying with its inverse, and the 2^6 by a shift, which leaves 26 right bits.
   F(3,4) has the same points, and all of this holds for it too. */
#include "int8/winograd.h"
#include "int8/gemm.h"

enum { EXACT_TILE = 4, EXACT_SIDE = 6, EXACT_POINTS = 36 };
enum { MAX_BLOCK_TILES = 16 };
enum { INVERSE_OF_9 = 0x38e38e39 };
/* Streamed filters are transformed for this many inputs at a time, and meet so many tiles at once.
 */
enum { STREAM_INPUTS = 16, STREAM_TILES = 2 };
enum { STREAM_VECTORS = STREAM_INPUTS / 2 * ONNC_WIDENED };

typedef struct {
  const onnc_int8_winograd_args *args;
  onnc_tiling tiling;
  int32_t *products; /* By tile, point and channel of one panel. */
  int16_t *inputs;   /* By run of channels, point, tile and channel. */
  int32_t run, input_plane;
  onnc_vi16 *filters; /* If they are streamed: by point, pair of inputs and vector. */
  uint8_t *padding;   /* A pixel of zero points. */
} exact_job;

/* The tiles of a block. The last point along an axis serves only the last output, which a short
   tile lacks. So the tiles that are full across lie together, and so do those that are full down.
 */
typedef struct {
  int32_t count, tiles[MAX_BLOCK_TILES];
  onnc_range at[EXACT_POINTS]; /* Those that need each point. */
} exact_block;

static void exact_sort(exact_block *block, const onnc_tiling *tiling, onnc_range tiles) {
  int8_t kinds[MAX_BLOCK_TILES];
  int32_t ends[4];
  ONNC_ROLLED for (int32_t index = tiles.begin; index < tiles.end; index++) {
    const bool across = index % tiling->across.count < tiling->across.full;
    const bool down = index / tiling->across.count % tiling->down.count < tiling->down.full;
    kinds[index - tiles.begin] = across ? down : 3 - down;
  }
  block->count = 0;
  ONNC_ROLLED for (int kind = 0; kind < 4; ends[kind++] = block->count) {
    ONNC_ROLLED for (int32_t index = tiles.begin; index < tiles.end; index++) {
      if (kinds[index - tiles.begin] == kind) block->tiles[block->count++] = index;
    }
  }
  ONNC_ROLLED for (int32_t point = 0; point < EXACT_POINTS; point++) {
    onnc_range *own = block->at + point;
    *own = (onnc_range){0, block->count};
    if (point % EXACT_SIDE == EXACT_SIDE - 1) *own = (onnc_range){ends[0], ends[2]};
    if (point / EXACT_SIDE == EXACT_SIDE - 1) own->end = ends[1];
  }
}

/* Bt d */
ONNC_INLINE void exact_evaluate(onnc_vi16 *t, const onnc_vi16 *d) {
  const onnc_vi16 even_1 = d[4] - d[2] * 4, even_2 = d[4] - d[2];
  const onnc_vi16 odd_1 = d[3] - d[1] * 4, half_odd_2 = d[3] - d[1], odd_2 = half_odd_2 * 2;
  t[0] = even_2 - (d[2] - d[0]) * 4;
  t[1] = even_1 + odd_1;
  t[2] = even_1 - odd_1;
  t[3] = even_2 + odd_2;
  t[4] = even_2 - odd_2;
  t[5] = d[5] - d[3] - half_odd_2 * 4;
}

/* At m, with the factor of 4 that the filters' last point had no room for. */
ONNC_INLINE void exact_interpolate(onnc_vi32 *y, const onnc_vi32 *m, const int tile) {
  const onnc_vi32 sum_1 = m[1] + m[2], difference_1 = m[1] - m[2];
  const onnc_vi32 sum_2 = m[3] + m[4], difference_2 = (m[3] - m[4]) * 2;
  y[0] = m[0] + sum_1 + sum_2;
  y[1] = difference_1 + difference_2;
  y[2] = sum_1 + (tile == 3 ? sum_2 + m[5] : sum_2) * 4;
  y[3] = difference_1 + (difference_2 + m[5]) * 4;
}

ONNC_NOINLINE void exact_read_tile(const exact_job *job, int32_t tile, int16_t *planes) {
  const onnc_layer *layer = &job->args->layer;
  const void *patch[EXACT_POINTS];
  onnc_find_patch(patch, &job->tiling, tile, EXACT_SIDE, layer->source.data, 1, job->padding);

  const onnc_vi16 flip = onnc_splat_i16(onnc_sign_flip(layer->source.is_signed));
  /* A constant transforms to 36 times itself at the point (1, 1), and to 0 elsewhere. */
  const onnc_vi16 zero = onnc_splat_i16(36 * onnc_unsigned_zero_point(&layer->source));
  const int32_t channels = layer->inputs, plane = job->input_plane;
  ONNC_ROLLED for (int32_t next = 0; next < channels; next += ONNC_I16_LANES) {
    const int32_t c = onnc_min(next, channels - ONNC_I16_LANES);
    onnc_vi16 half[EXACT_SIDE][EXACT_SIDE], d[EXACT_SIDE], t[EXACT_SIDE];
    ONNC_ROLLED for (int y = 0; y < EXACT_SIDE; y++) {
      const uint8_t **row = (const uint8_t **)patch + y * EXACT_SIDE;
      onnc_vi16 *to = &half[0][y];
      ONNC_OPAQUE(row);
      ONNC_OPAQUE(to);
      ONNC_UNROLLED for (int x = 0; x < EXACT_SIDE; x++) d[x] =
          onnc_load_u8_as_i16(row[x] + c) ^ flip;
      exact_evaluate(t, d);
      ONNC_UNROLLED for (int x = 0; x < EXACT_SIDE; x++) to[x * EXACT_SIDE] = t[x];
    }
    const int32_t within = job->filters ? c % STREAM_INPUTS : c;
    int16_t *const first = planes + (c - within) / STREAM_INPUTS * EXACT_POINTS * plane + within;
    int16_t *to = first;
    ONNC_ROLLED for (int x = 0; x < EXACT_SIDE; x++) {
      const onnc_vi16 *column = half[x];
      ONNC_OPAQUE(column);
      exact_evaluate(t, column);
      ONNC_UNROLLED for (int y = 0; y < EXACT_SIDE; y++, to += plane) * (onnc_vi16 *)to = t[y];
    }
    *(onnc_vi16 *)(first + (EXACT_SIDE + 1) * plane) -= zero;
  }
}

ONNC_INLINE void exact_write(const exact_job *job, int32_t index, const onnc_vi32 *products,
                             const onnc_panel_epilogue *epilogue, const int side) {
  onnc_vi32 half[EXACT_SIDE][EXACT_TILE][ONNC_WIDENED], m[EXACT_SIDE], result[EXACT_TILE];
  onnc_vi32 sums[EXACT_TILE][EXACT_TILE][ONNC_WIDENED];
  const int half_stride = EXACT_TILE * ONNC_WIDENED;
  ONNC_ROLLED for (int x = 0; x < EXACT_SIDE; x++) {
    ONNC_ROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
      const onnc_vi32 *from = products + x * EXACT_SIDE * ONNC_WIDENED + v;
      onnc_vi32 *to = &half[x][0][v];
      ONNC_OPAQUE(from);
      ONNC_OPAQUE(to);
      ONNC_UNROLLED for (int y = 0; y < EXACT_SIDE; y++) m[y] = from[y * ONNC_WIDENED];
      exact_interpolate(result, m, side);
      ONNC_UNROLLED for (int y = 0; y < side; y++) to[y * ONNC_WIDENED] = result[y];
    }
  }
  onnc_vi32 inverse = onnc_splat_i32(INVERSE_OF_9);
  ONNC_OPAQUE(inverse);
  ONNC_ROLLED for (int i = 0; i < side * ONNC_WIDENED; i++) {
    const onnc_vi32 *from = (const onnc_vi32 *)half + i,
                    offset = epilogue->offset[i % ONNC_WIDENED];
    onnc_vi32 *to = (onnc_vi32 *)sums + i;
    ONNC_OPAQUE(from);
    ONNC_OPAQUE(to);
    ONNC_UNROLLED for (int x = 0; x < EXACT_SIDE; x++) m[x] = from[x * half_stride];
    exact_interpolate(result, m, side);
    ONNC_UNROLLED for (int x = 0; x < side; x++) {
      to[x * half_stride] = (result[x] * inverse >> 6) + offset;
    }
  }

  const onnc_tile tile = onnc_tile_at(&job->tiling, index);
  job->args->store(epilogue, sums[0][0], &tile, job->args->layer.geometry.output[ONNC_WIDTH]);
}

ONNC_NOINLINE void exact_write_tile(const exact_job *job, int32_t index, const onnc_vi32 *products,
                                    const onnc_panel_epilogue *epilogue) {
  if (job->tiling.side == EXACT_TILE) {
    exact_write(job, index, products, epilogue, EXACT_TILE);
  } else {
    exact_write(job, index, products, epilogue, EXACT_TILE - 1);
  }
}

ONNC_INLINE void exact_store_tile(const onnc_panel_epilogue *epilogue, const onnc_vi32 *sums,
                                  onnc_tile tile, int32_t image_width, const onnc_store_kind kind) {
  ONNC_ROLLED for (int32_t y = 0; y < tile.height; y++) {
    const int32_t first = tile.pixel + y * image_width;
    uint8_t *to = epilogue->data + first * epilogue->row_bytes;
    ONNC_ROLLED for (int32_t x = 0; x < tile.width; x++, to += epilogue->row_bytes) {
      const onnc_vi32 *from = sums + (x * EXACT_TILE + y) * ONNC_WIDENED;
      ONNC_OPAQUE(from);
      onnc_store_sums(epilogue, to, first + x, from, kind);
    }
  }
}

#define EXACT_STORE(name, kind)                                                                    \
  ONNC_INTERNAL void onnc_store_tile_to_##name(const onnc_panel_epilogue *epilogue,                \
                                               const onnc_vi32 *sums, const onnc_tile *tile,       \
                                               int32_t image_width) {                              \
    exact_store_tile(epilogue, sums, *tile, image_width, kind);                                    \
  }
ONNC_FOR_EACH_STORE(EXACT_STORE)

/* The weights lie by panel, and then by point. */
static void exact_multiply(const exact_job *job, const exact_block *block, int32_t column) {
  const onnc_layer *layer = &job->args->layer;
  const int16_t *weights = (const int16_t *)layer->weights + column * EXACT_POINTS * layer->inputs;
  onnc_panel_epilogue epilogue;
  onnc_prepare_plain_panel(&epilogue, job->products, EXACT_POINTS * ONNC_INT8_PANEL);
  for (int32_t point = 0; point < EXACT_POINTS; point++) {
    const onnc_range tiles = block->at[point];
    const onnc_int8_gemm_args gemm = {
        .a = job->inputs + point * job->input_plane + tiles.begin * layer->inputs,
        .panel = weights + point * ONNC_INT8_PANEL * layer->inputs,
        .m = tiles.end - tiles.begin,
        .pairs = layer->inputs / 2,
        .next = weights + (point + 1) * ONNC_INT8_PANEL * layer->inputs,
        .next_bytes = point + 1 < EXACT_POINTS ? 2 * ONNC_INT8_PANEL * layer->inputs : 0,
    };
    epilogue.data =
        (uint8_t *)(job->products + (tiles.begin * EXACT_POINTS + point) * ONNC_INT8_PANEL);
    onnc_wide_gemm_to_int32(&gemm, &epilogue);
  }
}

/* 24 G g, but that each point lacks its factor, which `exact_scale` has. No row of the whole sums
   to more than 16 in size, so after both axes a weight fits 16 bits. */
ONNC_INLINE void exact_filters_evaluate(onnc_vi16 *u, const onnc_vi16 *g, const int taps) {
  const onnc_vi16 even_1 = g[0] + g[2], even_2 = g[0] + g[2] * 4;
  const onnc_vi16 odd_1 = taps == 4 ? g[1] + g[3] : g[1];
  const onnc_vi16 odd_2 = (taps == 4 ? g[1] + g[3] * 4 : g[1]) * 2;
  u[0] = g[0];
  u[1] = even_1 + odd_1;
  u[2] = even_1 - odd_1;
  u[3] = even_2 + odd_2;
  u[4] = even_2 - odd_2;
  u[5] = g[taps - 1];
}

/* The last point's is a quarter of what it should be. */
ONNC_INLINE int16_t exact_scale(int32_t point) {
  static const int8_t factors[EXACT_SIDE] = {6, -4, -4, 1, 1, 6};
  return factors[point / EXACT_SIDE] * factors[point % EXACT_SIDE];
}

/* One vector of each tap, which lie `plane` values apart, to one of each point. */
ONNC_INLINE void exact_filters_vector(onnc_vi16 *to, const int32_t apart, const int8_t *from,
                                      int32_t plane, const int taps) {
  onnc_vi16 half[EXACT_SIDE][4], g[4], u[EXACT_SIDE];
  ONNC_UNROLLED for (int y = 0; y < taps; y++) {
    ONNC_UNROLLED for (int x = 0; x < taps; x++) {
      g[x] = onnc_load_i8_as_i16(from + (y * taps + x) * plane);
    }
    exact_filters_evaluate(u, g, taps);
    ONNC_UNROLLED for (int x = 0; x < EXACT_SIDE; x++) half[x][y] = u[x];
  }
  ONNC_UNROLLED for (int x = 0; x < EXACT_SIDE; x++) {
    exact_filters_evaluate(u, half[x], taps);
    ONNC_UNROLLED for (int y = 0; y < EXACT_SIDE; y++) to[(x * EXACT_SIDE + y) * apart] = u[y];
  }
}

ONNC_NOINLINE void exact_stream_filters(onnc_vi16 *to, const int8_t *from, int32_t plane) {
  ONNC_ROLLED for (int i = 0; i < STREAM_VECTORS; i++, to++, from += ONNC_I16_LANES) {
    ONNC_OPAQUE(to);
    exact_filters_vector(to, STREAM_VECTORS, from, plane, 3);
  }
}

/* Adds one run of inputs to the products of all points. */
ONNC_NOINLINE void exact_stream_products(const exact_job *job, const int16_t *inputs,
                                         const exact_block *block, onnc_readahead *given) {
  enum { TILE_VECTORS = EXACT_POINTS * ONNC_WIDENED };
  onnc_readahead ahead = *given;
  ONNC_ROLLED for (int32_t point = 0; point < EXACT_POINTS; point++) {
    const onnc_range tiles = block->at[point];
    /* An odd tile's partner is the one before it, or else one in scratch that nothing reads. */
    const int32_t first =
        onnc_max(tiles.begin - (uint32_t)(tiles.end - tiles.begin) % STREAM_TILES, 0);
    const int32_t *a = (const int32_t *)(inputs + point * job->input_plane + first * STREAM_INPUTS);
    const onnc_vi16 *b = job->filters + point * STREAM_VECTORS;
    onnc_vi32 *c = (onnc_vi32 *)job->products + first * TILE_VECTORS + point * ONNC_WIDENED;
    ONNC_ROLLED for (int32_t remaining = tiles.end - first; remaining > 0;
                     remaining -= STREAM_TILES) {
      onnc_vi32 sums[STREAM_TILES][ONNC_WIDENED];
      onnc_read_ahead(&ahead);
      ONNC_OPAQUE(a);
      ONNC_OPAQUE(b);
      ONNC_OPAQUE(c);
      ONNC_UNROLLED for (int t = 0; t < STREAM_TILES; t++) {
        ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) sums[t][v] = c[t * TILE_VECTORS + v];
      }
      ONNC_UNROLLED for (int k = 0; k < STREAM_INPUTS / 2; k++) {
        ONNC_UNROLLED for (int t = 0; t < STREAM_TILES; t++) {
          const onnc_vi16 pair = (onnc_vi16)onnc_splat_i32(a[t * STREAM_INPUTS / 2 + k]);
          ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
            sums[t][v] += onnc_dot(pair, b[k * ONNC_WIDENED + v]);
          }
        }
        if (k + 1 < STREAM_INPUTS / 2 && onnc_never(remaining)) break;
      }
      ONNC_UNROLLED for (int t = 0; t < STREAM_TILES; t++) {
        ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) c[t * TILE_VECTORS + v] = sums[t][v];
      }
      a += STREAM_TILES * STREAM_INPUTS / 2, c += STREAM_TILES * TILE_VECTORS;
    }
  }
  *given = ahead;
}

/* With few tiles it is faster to transform the filters anew than to read 8 times as many bytes. */
static void exact_stream(const exact_job *job, const exact_block *block, int32_t column) {
  const int32_t tiles = block->count;
  const onnc_layer *layer = &job->args->layer;
  const int32_t plane = layer->inputs * ONNC_INT8_PANEL, runs = layer->inputs / STREAM_INPUTS;
  const int8_t *panel = (const int8_t *)layer->weights + column * 9 * layer->inputs;
  const bool is_last = column + ONNC_INT8_PANEL >= layer->outputs;
  onnc_readahead ahead = onnc_readahead_of(
      &(onnc_int8_gemm_args){
          .panel = panel, .next = panel + 9 * plane, .next_bytes = is_last ? 0 : 9 * plane},
      runs * EXACT_POINTS * onnc_ceil_div(tiles, STREAM_TILES));
  onnc_clear((float *)job->products, tiles * EXACT_POINTS * ONNC_INT8_PANEL);
  for (int32_t run = 0; run < runs; run++) {
    exact_stream_filters(job->filters, panel + run * STREAM_INPUTS * ONNC_INT8_PANEL, plane);
    exact_stream_products(job, job->inputs + run * EXACT_POINTS * job->input_plane, block, &ahead);
  }
  ONNC_ROLLED for (int32_t point = 0; point < EXACT_POINTS; point++) {
    const onnc_vi32 scale = onnc_splat_i32(exact_scale(point));
    ONNC_ROLLED for (int32_t tile = 0; tile < tiles; tile++) {
      onnc_vi32 *at = (onnc_vi32 *)job->products + (tile * EXACT_POINTS + point) * ONNC_WIDENED;
      ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) at[v] *= scale;
    }
  }
}

static void exact_panel(const exact_job *job, const exact_block *block, int32_t column) {
  const onnc_layer *layer = &job->args->layer;
  (job->filters ? exact_stream : exact_multiply)(job, block, column);
  onnc_panel_epilogue epilogue;
  onnc_prepare_panel(&epilogue, &job->args->output, &layer->epilogue,
                     &(onnc_index){.column = column}, layer->outputs - column);
  for (int32_t i = 0; i < block->count; i++) {
    const int32_t *products = job->products + i * EXACT_POINTS * ONNC_INT8_PANEL;
    exact_write_tile(job, block->tiles[i], (const onnc_vi32 *)products, &epilogue);
  }
}

ONNC_INTERNAL void onnc_int8_winograd(const onnc_int8_winograd_args *args, const onnc_task *task) {
  const onnc_layer *layer = &args->layer;
  exact_job job = {
      .args = args,
      .tiling =
          onnc_tiling_of(&layer->geometry, EXACT_SIDE + 1 - layer->geometry.kernel[ONNC_WIDTH]),
      .products = task->scratch,
      .run = args->streams ? STREAM_INPUTS : layer->inputs,
  };
  /* With a gap, so that the planes do not all share one set of the cache. */
  job.input_plane = args->block_tiles * job.run + (args->streams ? 0 : ONNC_CACHE_LINE / 2);
  onnc_vi16 *rest = (onnc_vi16 *)task->scratch + args->block_tiles * EXACT_POINTS * ONNC_WIDENED;
  if (args->streams) job.filters = rest, rest += EXACT_POINTS * STREAM_VECTORS;
  job.inputs = (int16_t *)rest;
  job.padding = (uint8_t *)(job.inputs + layer->inputs / job.run * EXACT_POINTS * job.input_plane);
  onnc_fill_u8(job.padding, (uint8_t)*layer->source.zero_point, layer->inputs);

  const onnc_partition part = onnc_partition_tiles(task, &job.tiling, layer, ONNC_INT8_PANEL);
  for (onnc_range block = part.rows; block.begin < part.rows.end; block.begin = block.end) {
    block.end = block.begin + onnc_int8_block(part.rows.end - block.begin, args->block_tiles);
    exact_block sorted;
    exact_sort(&sorted, &job.tiling, block);
    for (int32_t i = 0; i < sorted.count; i++) {
      exact_read_tile(&job, sorted.tiles[i], job.inputs + i * job.run);
    }
    for (int32_t column = part.columns.begin; column < part.columns.end;
         column += ONNC_INT8_PANEL) {
      exact_panel(&job, &sorted, column);
    }
    for (int32_t index = block.begin; layer->epilogue.activation && index < block.end; index++) {
      const onnc_tile tile = onnc_tile_at(&job.tiling, index);
      const onnc_index corner = {.row = tile.pixel, .column = part.columns.begin};
      onnc_activate_tile(onnc_results_at(&args->output, &layer->epilogue, corner), &job.tiling,
                         tile, part.columns.end - part.columns.begin);
    }
  }
}

/* Each tap of the panel, and each point of the result, is `plane` values long. */
ONNC_NOINLINE void exact_filters_panel(onnc_vi16 *output, const int8_t *panel, int32_t plane,
                                       int32_t taps) {
  ONNC_ROLLED for (int32_t at = 0; at < plane; at += ONNC_I16_LANES, output++) {
    onnc_vi16 points[EXACT_POINTS];
    if (taps == 3) exact_filters_vector(points, 1, panel + at, plane, 3);
    if (taps == 4) exact_filters_vector(points, 1, panel + at, plane, 4);
    ONNC_UNROLLED for (int point = 0; point < EXACT_POINTS; point++) {
      output[point * (plane / ONNC_I16_LANES)] = points[point] * exact_scale(point);
    }
  }
}

ONNC_INTERNAL void onnc_int8_winograd_filters(const onnc_int8_winograd_filters_args *args,
                                              const onnc_task *task) {
  const int32_t plane = args->inputs * ONNC_INT8_PANEL, taps = args->taps;
  const onnc_range range = onnc_range_of(task, args->panels);
  for (int32_t panel = range.begin; panel < range.end; panel++) {
    exact_filters_panel((onnc_vi16 *)(args->output + panel * EXACT_POINTS * plane),
                        args->filters + panel * taps * taps * plane, plane, taps);
  }
}
