#include "int8/vector.h"

/* The part of a window that lies inside the input. */
typedef struct {
  const uint8_t *corner;
  int32_t count[ONNC_SPACE], step[ONNC_SPACE];
} byte_window;

#define BYTE_WINDOW_FOR_EACH(tap, window, channel)                                                 \
  ONNC_ROLLED for (int32_t z = 0; z < (window)->count[ONNC_DEPTH]; z++)                            \
      ONNC_ROLLED for (int32_t y = 0; y < (window)->count[ONNC_HEIGHT]; y++)                       \
          ONNC_ROLLED for (int32_t x = (window)->count[ONNC_WIDTH],                                \
                           tap = (channel) + z * (window)->step[0] + y * (window)->step[1];        \
                           x > 0; x--, tap += (window)->step[ONNC_WIDTH])

ONNC_INLINE void byte_pool_greatest(const byte_window *window, uint8_t *output, int32_t channel,
                                    onnc_bytes flip, const int vectors, int32_t lanes) {
  onnc_bytes greatest[ONNC_PANEL_VECTORS] = {0};
  BYTE_WINDOW_FOR_EACH(tap, window, channel) {
    const uint8_t *from = window->corner + tap;
    ONNC_OPAQUE(from);
    ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
      const onnc_bytes values = onnc_load_bytes(from + v * ONNC_PANEL, lanes) ^ flip;
      greatest[v] = ONNC_LANE_MAX(greatest[v], values);
    }
  }
  ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
    onnc_store_bytes(output + channel + v * ONNC_PANEL, greatest[v] ^ flip, lanes);
  }
}

ONNC_INLINE void byte_pool_max(const onnc_int8_pool_args *args, const byte_window *window,
                               int32_t pixel) {
  const onnc_bytes flip = (onnc_bytes){0} + onnc_flip(args->source.is_signed);
  const int32_t channels = args->channels, block = ONNC_PANEL_VECTORS * ONNC_PANEL;
  uint8_t *output = (uint8_t *)args->output.data + pixel * args->output.pixel;
  int32_t c = 0;
  ONNC_ROLLED for (; c + block <= channels; c += block) {
    byte_pool_greatest(window, output, c, flip, ONNC_PANEL_VECTORS, ONNC_PANEL);
  }
  ONNC_ROLLED for (; c < channels; c += ONNC_PANEL) {
    byte_pool_greatest(window, output, c, flip, 1, channels - c);
  }
}

/* All channels have one multiplier, so the sink of the first sixteen serves for all. */
ONNC_INLINE void byte_pool_sum(const onnc_int8_pool_args *args, const byte_window *window,
                               int32_t pixel) {
  const int32_t count = window->count[0] * window->count[1] * window->count[2];
  const onnc_ints start = (onnc_ints){0} - count * onnc_unsigned_zero(&args->source);
  const uint8_t flip = onnc_flip(args->source.is_signed);
  onnc_int8_sink sink;
  onnc_open_sink(&sink, &args->output, &args->finish, 0, 0, args->channels);
  const float divisor = args->kind == ONNC_INT8_POOL_AVERAGE ? (float)onnc_max(count, 1) : 1;
  ONNC_UNROLLED for (int v = 0; v < ONNC_PANEL_VECTORS; v++) {
    sink.multipliers[v] = onnc_splat(args->finish.multipliers[0] / divisor);
  }
  ONNC_ROLLED for (int32_t c = 0; c < args->channels; c += ONNC_PANEL) {
    onnc_ints sums[ONNC_PANEL_VECTORS] = {start, start, start, start};
    BYTE_WINDOW_FOR_EACH(tap, window, c) {
      const onnc_bytes values = onnc_load_bytes(window->corner + tap, args->channels - c) ^ flip;
      onnc_shorts pairs[ONNC_PANEL_VECTORS];
      onnc_pair_up(pairs, values, (onnc_bytes){0});
      ONNC_UNROLLED for (int v = 0; v < ONNC_PANEL_VECTORS; v++) sums[v] += (onnc_ints)pairs[v];
    }
    onnc_store_bytes(sink.data + pixel * sink.pixel_bytes + c, onnc_requantize(&sink, sums),
                     args->channels - c);
  }
}

ONNC_INLINE void byte_pool_line(const onnc_int8_pool_args *args, int32_t index,
                                const bool greatest) {
  const onnc_geometry *g = &args->geometry;
  const onnc_line line = onnc_line_at(g, index);
  byte_window window = {
      .count = {line.depth.end - line.depth.begin, line.height.end - line.height.begin},
      .step = {onnc_tap_step(g, 0), onnc_tap_step(g, 1), onnc_tap_step(g, 2)},
  };
  const int32_t offset = line.offset + line.depth.begin * window.step[ONNC_DEPTH] +
                         line.height.begin * window.step[ONNC_HEIGHT];
  for (int32_t column = 0; column < g->output[ONNC_WIDTH]; column++) {
    const onnc_taps taps = onnc_taps_at(g, ONNC_WIDTH, column);
    window.count[ONNC_WIDTH] = taps.end - taps.begin;
    window.corner =
        (const uint8_t *)args->source.data +
        (offset + taps.origin * g->step[ONNC_WIDTH] + taps.begin * window.step[ONNC_WIDTH]);
    const int32_t pixel = index * g->output[ONNC_WIDTH] + column;
    if (greatest) {
      byte_pool_max(args, &window, pixel);
    } else {
      byte_pool_sum(args, &window, pixel);
    }
  }
}

ONNC_NOINLINE void byte_pool_max_line(const onnc_int8_pool_args *args, int32_t line) {
  byte_pool_line(args, line, true);
}

ONNC_NOINLINE void byte_pool_sum_line(const onnc_int8_pool_args *args, int32_t line) {
  byte_pool_line(args, line, false);
}

ONNC_INTERNAL void onnc_int8_pool(const onnc_int8_pool_args *args, const onnc_task *task) {
  const onnc_range mine = onnc_range_of(task, onnc_line_count(&args->geometry));
  for (int32_t line = mine.begin; line < mine.end; line++) {
    (args->kind == ONNC_INT8_POOL_MAX ? byte_pool_max_line : byte_pool_sum_line)(args, line);
  }
}
