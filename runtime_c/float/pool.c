#include "float/kernels.h"
#include "float/vector.h"

enum { POOL_VECTORS = 4 };

/* The part of a window that lies inside the input. */
typedef struct {
  int32_t count[ONNC_SPACE], step[ONNC_SPACE];
  float scale;
} pool_window;

ONNC_INLINE void pool_channels(const pool_window *window, float *output, const float *corner,
                               const bool greatest, const int vectors, int32_t lanes) {
  onnc_vector results[POOL_VECTORS];
  ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
    results[v] = onnc_splat(greatest ? -__builtin_inff() : 0);
  }
  ONNC_ROLLED for (int32_t z = 0; z < window->count[ONNC_DEPTH]; z++) {
    const float *row = corner + z * window->step[ONNC_DEPTH];
    ONNC_ROLLED for (int32_t y = window->count[ONNC_HEIGHT]; y > 0; y--) {
      const float *tap = row;
      ONNC_ROLLED for (int32_t x = window->count[ONNC_WIDTH]; x > 0; x--) {
        ONNC_OPAQUE(tap);
        ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
          const onnc_vector value = onnc_load_some(tap + v * ONNC_LANES, lanes);
          results[v] = greatest ? onnc_at_least(results[v], value) : results[v] + value;
        }
        tap += window->step[ONNC_WIDTH];
      }
      row += window->step[ONNC_HEIGHT];
    }
  }
  ONNC_OPAQUE(output);
  ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
    const onnc_vector result = greatest ? results[v] : results[v] * window->scale;
    onnc_store_some(output + v * ONNC_LANES, result, lanes);
  }
}

ONNC_INLINE void pool_line(const onnc_pool_args *args, int32_t index, const bool greatest) {
  const onnc_geometry *g = &args->geometry;
  const onnc_line line = onnc_line_at(g, index);
  const int32_t channels = args->channels, block = POOL_VECTORS * ONNC_LANES;
  pool_window window = {
      .count = {line.depth.end - line.depth.begin, line.height.end - line.height.begin},
      .step = {onnc_tap_step(g, 0), onnc_tap_step(g, 1), onnc_tap_step(g, 2)},
      .scale = 1,
  };
  const int32_t offset = line.offset + line.depth.begin * window.step[ONNC_DEPTH] +
                         line.height.begin * window.step[ONNC_HEIGHT];
  for (int32_t column = 0; column < g->output[ONNC_WIDTH]; column++) {
    const onnc_taps taps = onnc_taps_at(g, ONNC_WIDTH, column);
    window.count[ONNC_WIDTH] = taps.end - taps.begin;
    if (args->kind == ONNC_POOL_AVERAGE) {
      window.scale = 1.0f / (float)(window.count[0] * window.count[1] * window.count[2]);
    }
    const float *corner = args->source + (offset + taps.origin * g->step[ONNC_WIDTH] +
                                          taps.begin * window.step[ONNC_WIDTH]);
    float *output = args->output + (index * g->output[ONNC_WIDTH] + column) * args->output_pixel;
    int32_t c = 0;
    ONNC_ROLLED for (; c + block <= channels; c += block) {
      pool_channels(&window, output + c, corner + c, greatest, POOL_VECTORS, ONNC_LANES);
    }
    if (c + block / 2 <= channels) {
      pool_channels(&window, output + c, corner + c, greatest, POOL_VECTORS / 2, ONNC_LANES);
      c += block / 2;
    }
    ONNC_ROLLED for (; c < channels; c += ONNC_LANES) {
      pool_channels(&window, output + c, corner + c, greatest, 1, channels - c);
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
  const onnc_range mine = onnc_range_of(task, onnc_line_count(&args->geometry));
  for (int32_t line = mine.begin; line < mine.end; line++) {
    (args->kind == ONNC_POOL_MAX ? pool_max_line : pool_sum_line)(args, line);
  }
}
