/* Winograd's F(4,3), as float/winograd.c explains it, in integers and without any error.

   Bt and At are whole. The rows of Bt sum to at most 10 in size, so a transformed input is at most
   100 * 255 and fits 16 bits. G is made whole by taking it 24 times, and fits too: see
   the filters below. Every output thus comes out 576 = 9 * 2^6 times too large, modulo 2^32. The 9
   goes by multiplying with its inverse, and the 2^6 by a shift, which leaves 26 right bits. */
#include "int8/winograd.h"
#include "int8/gemm.h"

enum { EXACT_TILE = 4, EXACT_SIDE = 6, EXACT_POINTS = 36 };
enum { INVERSE_OF_9 = 0x38e38e39 };

typedef struct {
  const onnc_int8_winograd_args *args;
  onnc_tiling tiling;
  int32_t *products; /* By tile, point and channel of one panel. */
  int16_t *inputs;   /* By point, tile and channel. */
  int32_t input_plane;
  uint8_t *padding; /* A pixel of zero points. */
} exact_job;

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
ONNC_INLINE void exact_interpolate(onnc_vi32 *y, const onnc_vi32 *m) {
  const onnc_vi32 sum_1 = m[1] + m[2], difference_1 = m[1] - m[2];
  const onnc_vi32 sum_2 = m[3] + m[4], difference_2 = (m[3] - m[4]) * 2;
  y[0] = m[0] + sum_1 + sum_2;
  y[1] = difference_1 + difference_2;
  y[2] = sum_1 + sum_2 * 4;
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
  ONNC_ROLLED for (int32_t c = 0; c < channels; c += ONNC_I16_LANES) {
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
    int16_t *to = planes + c;
    ONNC_ROLLED for (int x = 0; x < EXACT_SIDE; x++) {
      const onnc_vi16 *column = half[x];
      ONNC_OPAQUE(column);
      exact_evaluate(t, column);
      ONNC_UNROLLED for (int y = 0; y < EXACT_SIDE; y++, to += plane) * (onnc_vi16 *)to = t[y];
    }
    *(onnc_vi16 *)(planes + c + (EXACT_SIDE + 1) * plane) -= zero;
  }
}

ONNC_NOINLINE void exact_write_tile(const exact_job *job, int32_t index, const onnc_vi32 *products,
                                    const onnc_panel_epilogue *epilogue) {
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
      exact_interpolate(result, m);
      ONNC_UNROLLED for (int y = 0; y < EXACT_TILE; y++) to[y * ONNC_WIDENED] = result[y];
    }
  }
  onnc_vi32 inverse = onnc_splat_i32(INVERSE_OF_9);
  ONNC_OPAQUE(inverse);
  ONNC_ROLLED for (int i = 0; i < half_stride; i++) {
    const onnc_vi32 *from = (const onnc_vi32 *)half + i,
                    offset = epilogue->offset[i % ONNC_WIDENED];
    onnc_vi32 *to = (onnc_vi32 *)sums + i;
    ONNC_OPAQUE(from);
    ONNC_OPAQUE(to);
    ONNC_UNROLLED for (int x = 0; x < EXACT_SIDE; x++) m[x] = from[x * half_stride];
    exact_interpolate(result, m);
    ONNC_UNROLLED for (int x = 0; x < EXACT_TILE; x++) {
      to[x * half_stride] = (result[x] * inverse >> 6) + offset;
    }
  }

  const onnc_tile tile = onnc_tile_at(&job->tiling, index);
  job->args->store(epilogue, sums[0][0], &tile, job->args->layer.geometry.output[ONNC_WIDTH]);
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
static void exact_panel(const exact_job *job, onnc_range tiles, int32_t column) {
  const onnc_layer *layer = &job->args->layer;
  const int16_t *weights = (const int16_t *)layer->weights + column * EXACT_POINTS * layer->inputs;
  onnc_panel_epilogue epilogue;
  onnc_prepare_plain_panel(&epilogue, job->products, EXACT_POINTS * ONNC_INT8_PANEL);
  for (int32_t point = 0; point < EXACT_POINTS; point++) {
    const onnc_int8_gemm_args gemm = {
        .a = job->inputs + point * job->input_plane,
        .panel = weights + point * ONNC_INT8_PANEL * layer->inputs,
        .m = tiles.end - tiles.begin,
        .pairs = layer->inputs / 2,
        .next = weights + (point + 1) * ONNC_INT8_PANEL * layer->inputs,
        .next_bytes = point + 1 < EXACT_POINTS ? 2 * ONNC_INT8_PANEL * layer->inputs : 0,
    };
    epilogue.data = (uint8_t *)(job->products + point * ONNC_INT8_PANEL);
    onnc_wide_gemm_to_int32(&gemm, &epilogue);
  }
  onnc_prepare_panel(&epilogue, &job->args->output, &layer->epilogue,
                     &(onnc_index){.column = column}, layer->outputs - column);
  for (int32_t tile = tiles.begin; tile < tiles.end; tile++) {
    const int32_t *products = job->products + (tile - tiles.begin) * EXACT_POINTS * ONNC_INT8_PANEL;
    exact_write_tile(job, tile, (const onnc_vi32 *)products, &epilogue);
  }
}

ONNC_INTERNAL void onnc_int8_winograd(const onnc_int8_winograd_args *args, const onnc_task *task) {
  const onnc_layer *layer = &args->layer;
  exact_job job = {
      .args = args,
      .tiling = onnc_tiling_of(&layer->geometry, EXACT_TILE),
      .products = task->scratch,
      /* With a gap, so that the planes do not all share one set of the cache. */
      .input_plane = args->block_tiles * layer->inputs + ONNC_CACHE_LINE / sizeof(int16_t),
  };
  job.inputs = (int16_t *)(job.products + args->block_tiles * EXACT_POINTS * ONNC_INT8_PANEL);
  job.padding = (uint8_t *)(job.inputs + EXACT_POINTS * job.input_plane);
  onnc_fill_u8(job.padding, (uint8_t)*layer->source.zero_point, layer->inputs);

  const onnc_partition part = onnc_partition_tiles(task, &job.tiling, layer, ONNC_INT8_PANEL);
  for (onnc_range block = part.rows; block.begin < part.rows.end; block.begin = block.end) {
    block.end = block.begin + onnc_int8_block(part.rows.end - block.begin, args->block_tiles);
    for (int32_t tile = block.begin; tile < block.end; tile++) {
      exact_read_tile(&job, tile, job.inputs + (tile - block.begin) * layer->inputs);
    }
    for (int32_t column = part.columns.begin; column < part.columns.end;
         column += ONNC_INT8_PANEL) {
      exact_panel(&job, block, column);
    }
    for (int32_t index = block.begin; layer->epilogue.activation && index < block.end; index++) {
      const onnc_tile tile = onnc_tile_at(&job.tiling, index);
      const onnc_index corner = {.row = tile.pixel, .column = part.columns.begin};
      onnc_activate_tile(onnc_results_at(&args->output, &layer->epilogue, corner), &job.tiling,
                         tile, part.columns.end - part.columns.begin);
    }
  }
}

/* 24 G g, but for the last point, which is a quarter of that. No row sums to more than 12 in size,
   so after both axes a weight is at most 144 * 128. */
ONNC_INLINE void exact_filters_evaluate(onnc_vi16 *u, const onnc_vi16 *g) {
  const onnc_vi16 even_1 = g[0] + g[2], even_2 = g[0] + g[2] * 4;
  u[0] = g[0] * 6;
  u[1] = (even_1 + g[1]) * -4;
  u[2] = (even_1 - g[1]) * -4;
  u[3] = even_2 + g[1] * 2;
  u[4] = even_2 - g[1] * 2;
  u[5] = g[2] * 6;
}

/* Each tap of the panel, and each point of the result, is `plane` values long. */
ONNC_NOINLINE void exact_filters_panel(int16_t *output, const int8_t *panel, int32_t plane) {
  ONNC_ROLLED for (int32_t at = 0; at < plane; at += ONNC_I16_LANES) {
    onnc_vi16 half[6][3], g[3], u[6];
    ONNC_ROLLED for (int y = 0; y < 3; y++) {
      ONNC_UNROLLED for (int x = 0; x < 3; x++) {
        g[x] = onnc_load_i8_as_i16(panel + (y * 3 + x) * plane + at);
      }
      exact_filters_evaluate(u, g);
      ONNC_UNROLLED for (int x = 0; x < 6; x++) half[x][y] = u[x];
    }
    ONNC_ROLLED for (int x = 0; x < 6; x++) {
      exact_filters_evaluate(u, half[x]);
      ONNC_UNROLLED for (int y = 0; y < 6; y++) {
        *(onnc_vi16 *)(output + (x * 6 + y) * plane + at) = u[y];
      }
    }
  }
}

ONNC_INTERNAL void onnc_int8_winograd_filters(const onnc_int8_winograd_filters_args *args,
                                              const onnc_task *task) {
  const int32_t plane = args->inputs * ONNC_INT8_PANEL;
  const onnc_range range = onnc_range_of(task, args->panels);
  for (int32_t panel = range.begin; panel < range.end; panel++) {
    exact_filters_panel(args->output + panel * 36 * plane, args->filters + panel * 9 * plane,
                        plane);
  }
}
