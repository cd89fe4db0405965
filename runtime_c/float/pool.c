#include "float/pool.h"

enum { POOL_VECTORS = 4 };

ONNC_INLINE void pool_channels(const onnc_window *window, float *output, const float *corner,
                               float scale, const bool is_max, const int vectors, int32_t lanes) {
  onnc_vf32 results[POOL_VECTORS];
  ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
    results[v] = onnc_splat(is_max ? -__builtin_inff() : 0);
  }
  ONNC_ROLLED for (int32_t z = 0; z < window->count[ONNC_DEPTH]; z++) {
    const float *row = corner + z * window->stride[ONNC_DEPTH];
    ONNC_ROLLED for (int32_t y = window->count[ONNC_HEIGHT]; y > 0; y--) {
      const float *tap = row;
      ONNC_ROLLED for (int32_t x = window->count[ONNC_WIDTH]; x > 0; x--) {
        ONNC_OPAQUE(tap);
        ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
          const onnc_vf32 value = onnc_load_partial(tap + v * ONNC_LANES, lanes);
          results[v] = is_max ? onnc_at_least(results[v], value) : results[v] + value;
        }
        tap += window->stride[ONNC_WIDTH];
      }
      row += window->stride[ONNC_HEIGHT];
    }
  }
  ONNC_OPAQUE(output);
  ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
    const onnc_vf32 result = is_max ? results[v] : results[v] * scale;
    onnc_store_partial(output + v * ONNC_LANES, result, lanes);
  }
}

ONNC_INLINE void pool_line(const onnc_pool_args *args, int32_t index, const bool is_max) {
  const onnc_pooling *pooling = &args->pooling;
  const onnc_geometry *g = &pooling->geometry;
  const int32_t channels = pooling->channels, block = POOL_VECTORS * ONNC_LANES;
  onnc_window window = onnc_window_on(g, index);
  for (int32_t column = 0; column < g->output[ONNC_WIDTH]; column++) {
    const float *corner =
        (const float *)pooling->source.data + onnc_window_move(&window, g, column);
    float scale = 1;
    if (!is_max && pooling->kind == ONNC_POOL_AVERAGE) scale /= (float)onnc_window_size(&window);
    const int32_t pixel = index * g->output[ONNC_WIDTH] + column;
    float *output = (float *)args->output.data + pixel * args->output.row_stride;
    int32_t c = 0;
    ONNC_ROLLED for (; c + block <= channels; c += block) {
      pool_channels(&window, output + c, corner + c, scale, is_max, POOL_VECTORS, ONNC_LANES);
    }
    if (c + block / 2 <= channels) {
      pool_channels(&window, output + c, corner + c, scale, is_max, POOL_VECTORS / 2, ONNC_LANES);
      c += block / 2;
    }
    ONNC_ROLLED for (; c < channels; c += ONNC_LANES) {
      pool_channels(&window, output + c, corner + c, scale, is_max, 1, channels - c);
    }
  }
}

ONNC_NOINLINE void pool_max_line(const onnc_pool_args *args, int32_t line) {
  pool_line(args, line, true);
}

ONNC_NOINLINE void pool_sum_line(const onnc_pool_args *args, int32_t line) {
  pool_line(args, line, false);
}

ONNC_INTERNAL void onnc_pool(const onnc_pool_args *args, const onnc_task *task) {
  const onnc_range range = onnc_range_of(task, onnc_line_count(&args->pooling.geometry));
  for (int32_t line = range.begin; line < range.end; line++) {
    (args->pooling.kind == ONNC_POOL_MAX ? pool_max_line : pool_sum_line)(args, line);
  }
}
