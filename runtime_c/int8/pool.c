#include "int8/pool.h"

enum { INT8_POOL_VECTORS = 4 };

#define INT8_POOL_FOR_EACH(tap, window, channel)                                                   \
  ONNC_ROLLED for (int32_t z = 0; z < (window)->count[ONNC_DEPTH]; z++)                            \
      ONNC_ROLLED for (int32_t y = 0; y < (window)->count[ONNC_HEIGHT]; y++)                       \
          ONNC_ROLLED for (int32_t x = (window)->count[ONNC_WIDTH],                                \
                           tap = (channel) + z * (window)->stride[0] + y * (window)->stride[1];    \
                           x > 0; x--, tap += (window)->stride[ONNC_WIDTH])

ONNC_INLINE void int8_pool_max_channels(const onnc_window *window, uint8_t *output,
                                        const uint8_t *corner, int32_t channel, onnc_vu8 flip,
                                        const int vectors, int32_t lanes) {
  onnc_vu8 max[INT8_POOL_VECTORS] = {0};
  INT8_POOL_FOR_EACH(tap, window, channel) {
    const uint8_t *from = corner + tap;
    ONNC_OPAQUE(from);
    ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
      const onnc_vu8 values = onnc_load_u8(from + v * ONNC_VECTOR_BYTES, lanes) ^ flip;
      max[v] = ONNC_LANE_MAX(max[v], values);
    }
  }
  ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
    onnc_store_u8(output + channel + v * ONNC_VECTOR_BYTES, max[v] ^ flip, lanes);
  }
}

ONNC_INLINE void int8_pool_max(const onnc_pooling *pooling, const onnc_window *window,
                               uint8_t *output, const uint8_t *corner) {
  const onnc_vu8 flip = onnc_splat_u8(onnc_sign_flip(pooling->source.is_signed));
  const int32_t channels = pooling->channels, block = INT8_POOL_VECTORS * ONNC_VECTOR_BYTES;
  int32_t c = 0;
  ONNC_ROLLED for (; c + block <= channels; c += block) {
    int8_pool_max_channels(window, output, corner, c, flip, INT8_POOL_VECTORS, ONNC_VECTOR_BYTES);
  }
  ONNC_ROLLED for (; c < channels; c += ONNC_VECTOR_BYTES) {
    int8_pool_max_channels(window, output, corner, c, flip, 1, channels - c);
  }
}

/* All channels have one scale, so the epilogue of the first panel serves for all. */
ONNC_INLINE void int8_pool_sum(const onnc_int8_pool_args *args, const onnc_panel_epilogue *epilogue,
                               const onnc_window *window, uint8_t *output, const uint8_t *corner) {
  const onnc_pooling *pooling = &args->pooling;
  const int32_t count = onnc_window_size(window), channels = pooling->channels;
  const onnc_vi32 start = onnc_splat_i32(-count * onnc_unsigned_zero_point(&pooling->source));
  const uint8_t flip = onnc_sign_flip(pooling->source.is_signed);
  const float divisor = pooling->kind == ONNC_POOL_AVERAGE ? (float)onnc_max(count, 1) : 1;
  const onnc_vf32 scale = onnc_splat(*(const float *)args->epilogue.scale.data / divisor);
  ONNC_ROLLED for (int32_t c = 0; c < channels; c += ONNC_INT8_PANEL) {
    onnc_vi32 sums[ONNC_WIDENED] = {start, start, start, start};
    INT8_POOL_FOR_EACH(tap, window, c) {
      const onnc_vu8 values = onnc_load_u8(corner + tap, channels - c) ^ flip;
      onnc_vi16 pairs[ONNC_WIDENED];
      onnc_interleave(pairs, values, onnc_splat_u8(0));
      ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) sums[v] += (onnc_vi32)pairs[v];
    }
    onnc_vf32 x[ONNC_WIDENED];
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) x[v] = onnc_to_f32(sums[v]) * scale;
    onnc_store_u8(output + c, onnc_round_to_bytes(epilogue, x), channels - c);
  }
}

ONNC_INLINE void int8_pool_line(const onnc_int8_pool_args *args, int32_t index, const bool is_max) {
  const onnc_pooling *pooling = &args->pooling;
  const onnc_geometry *g = &pooling->geometry;
  onnc_panel_epilogue epilogue;
  if (!is_max) onnc_prepare_panel(&epilogue, &args->output, &args->epilogue, &(onnc_index){0}, 1);
  onnc_window window = onnc_window_on(g, index);
  for (int32_t column = 0; column < g->output[ONNC_WIDTH]; column++) {
    const uint8_t *corner =
        (const uint8_t *)pooling->source.data + onnc_window_move(&window, g, column);
    const int32_t pixel = index * g->output[ONNC_WIDTH] + column;
    uint8_t *output = (uint8_t *)args->output.data + pixel * args->output.row_stride;
    if (is_max) {
      int8_pool_max(pooling, &window, output, corner);
    } else {
      int8_pool_sum(args, &epilogue, &window, output, corner);
    }
  }
}

ONNC_NOINLINE void int8_pool_max_line(const onnc_int8_pool_args *args, int32_t line) {
  int8_pool_line(args, line, true);
}

ONNC_NOINLINE void int8_pool_sum_line(const onnc_int8_pool_args *args, int32_t line) {
  int8_pool_line(args, line, false);
}

ONNC_INTERNAL void onnc_int8_pool(const onnc_int8_pool_args *args, const onnc_task *task) {
  const onnc_range range = onnc_range_of(task, onnc_line_count(&args->pooling.geometry));
  for (int32_t line = range.begin; line < range.end; line++) {
    (args->pooling.kind == ONNC_POOL_MAX ? int8_pool_max_line : int8_pool_sum_line)(args, line);
  }
}
