/* Convolution as a product: the patches under a few output pixels become rows in scratch, widened
   to 16 bits and less their zero point. Padding is then plain 0. */
#include "int8/gemm.h"

enum { PATCH_LANES = 8 };

typedef struct {
  const onnc_geometry *geometry;
  int32_t inputs, row_values;
  /* The columns whose windows lie inside the image, with each row of their taps in one run. */
  onnc_range plain;
  int16_t flip, zero;
} patch_format;

/* Widens `count` runs of `run` bytes that lie `step` apart, into runs that lie `to_step` apart. */
ONNC_NOINLINE void patch_copy(const patch_format *format, int16_t *to, int32_t to_step,
                              const uint8_t *from, int32_t step, int32_t count, int32_t run) {
  const onnc_shorts flip = (onnc_shorts){0} + format->flip, zero = (onnc_shorts){0} + format->zero;
  const int32_t last = run - PATCH_LANES;
  if (run < PATCH_LANES) {
    ONNC_ROLLED for (; count > 0; count--, from += step, to += to_step) {
      ONNC_ROLLED for (int32_t i = 0; i < run; i++) to[i] = (from[i] ^ flip[0]) - zero[0];
    }
  } else if (run <= 3 * PATCH_LANES) {
    /* Three vectors that overlap cost less than a loop, and serve the first layer of a network. */
    const int32_t middle = last / 2;
    ONNC_ROLLED for (; count > 0; count--, from += step, to += to_step) {
      *(onnc_shorts *)to = (onnc_widen(from) ^ flip) - zero;
      *(onnc_shorts *)(to + middle) = (onnc_widen(from + middle) ^ flip) - zero;
      *(onnc_shorts *)(to + last) = (onnc_widen(from + last) ^ flip) - zero;
    }
  } else {
    ONNC_ROLLED for (; count > 0; count--, from += step, to += to_step) {
      ONNC_ROLLED for (int32_t i = 0; i < last; i += PATCH_LANES) {
        *(onnc_shorts *)(to + i) = (onnc_widen(from + i) ^ flip) - zero;
      }
      *(onnc_shorts *)(to + last) = (onnc_widen(from + last) ^ flip) - zero;
    }
  }
}

ONNC_INLINE void patch_clear(int16_t *to, int32_t count) {
  ONNC_ROLLED for (; count >= PATCH_LANES; count -= PATCH_LANES, to += PATCH_LANES) {
    ONNC_OPAQUE(to);
    *(onnc_shorts *)to = (onnc_shorts){0};
  }
  ONNC_ROLLED for (; count > 0; count--) {
    ONNC_OPAQUE(to);
    *to++ = 0;
  }
}

/* The same row of taps for several pixels of one line. */
static void patch_gather_row(const patch_format *format, int16_t *to, const uint8_t *row,
                             int32_t column, int32_t end) {
  const onnc_geometry *g = format->geometry;
  const int32_t inputs = format->inputs, run = g->kernel[ONNC_WIDTH] * inputs;
  const int32_t step = g->step[ONNC_WIDTH], tap_step = onnc_tap_step(g, ONNC_WIDTH);
  for (int32_t count; column < end; column += count, to += count * format->row_values) {
    const onnc_taps taps = onnc_taps_at(g, ONNC_WIDTH, column);
    const uint8_t *from = row + (taps.origin * step + taps.begin * tap_step);
    if (column >= format->plain.begin && column < format->plain.end) {
      count = onnc_min(end, format->plain.end) - column;
      patch_copy(format, to, format->row_values, from, g->stride[ONNC_WIDTH] * step, count, run);
    } else {
      count = 1;
      patch_clear(to, taps.begin * inputs);
      patch_copy(format, to + taps.begin * inputs, inputs, from, tap_step, taps.end - taps.begin,
                 inputs);
      patch_clear(to + taps.end * inputs, run - taps.end * inputs);
    }
  }
}

ONNC_INLINE onnc_range patch_plain_columns(const onnc_geometry *g, int32_t inputs) {
  const int32_t wide = g->kernel[ONNC_WIDTH], stride = g->stride[ONNC_WIDTH];
  const int32_t pad = g->pad[ONNC_WIDTH], origins = g->input[ONNC_WIDTH] - wide + 1;
  const bool joined = g->step[ONNC_WIDTH] == inputs && g->dilation[ONNC_WIDTH] == 1;
  if (origins < 1 || (wide > 1 && !joined)) return (onnc_range){0, 0};
  return (onnc_range){onnc_ceil_div(pad, stride), onnc_ceil_div(pad + origins, stride)};
}

static void patch_gather(const patch_format *format, int16_t *to, const uint8_t *source,
                         onnc_range pixels) {
  const onnc_geometry *g = format->geometry;
  const int32_t width = g->output[ONNC_WIDTH], run = g->kernel[ONNC_WIDTH] * format->inputs;
  for (int32_t pixel = pixels.begin, count; pixel < pixels.end; pixel += count) {
    const onnc_line line = onnc_line_at(g, pixel / width);
    const int32_t column = pixel % width;
    count = onnc_min(width - column, pixels.end - pixel);
    int16_t *patch = to + (pixel - pixels.begin) * format->row_values;
    for (int32_t z = 0; z < g->kernel[ONNC_DEPTH]; z++) {
      for (int32_t y = 0; y < g->kernel[ONNC_HEIGHT]; y++, patch += run) {
        if (onnc_is_inside(line.depth, z) && onnc_is_inside(line.height, y)) {
          const int32_t offset =
              line.offset + z * onnc_tap_step(g, ONNC_DEPTH) + y * onnc_tap_step(g, ONNC_HEIGHT);
          patch_gather_row(format, patch, source + offset, column, column + count);
        } else {
          for (int32_t i = 0; i < count; i++) patch_clear(patch + i * format->row_values, run);
        }
      }
    }
  }
}

ONNC_INTERNAL void onnc_int8_conv(const onnc_int8_conv_args *args, const onnc_task *task) {
  const onnc_int8_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  /* An odd depth leaves a value in each row as scratch had it, and that meets weights of 0. */
  const int32_t pairs = (g->kernel[0] * g->kernel[1] * g->kernel[2] * layer->inputs + 1) / 2;
  const int32_t panel_bytes = pairs * ONNC_PANEL_PAIR * (layer->wide ? 2 : 1);
  const int32_t panels = onnc_ceil_div(layer->outputs, ONNC_PANEL);
  const patch_format format = {
      .geometry = g,
      .inputs = layer->inputs,
      .row_values = 2 * pairs,
      .plain = patch_plain_columns(g, layer->inputs),
      .flip = onnc_flip(layer->source.is_signed),
      .zero = onnc_unsigned_zero(&layer->source),
  };
  const int32_t pixels = onnc_line_count(g) * g->output[ONNC_WIDTH];
  const onnc_portion mine =
      onnc_portion_in(task, layer->groups, pixels, layer->outputs, ONNC_PANEL);
  for (int32_t group = mine.products.begin; group < mine.products.end; group++) {
    const uint8_t *source = (const uint8_t *)layer->source.data + group * layer->source.group;
    for (onnc_range rows = mine.rows; rows.begin < mine.rows.end; rows.begin = rows.end) {
      rows.end = rows.begin + onnc_even_pairs(mine.rows.end - rows.begin, args->staged_rows);
      patch_gather(&format, task->scratch, source, rows);
      for (int32_t column = mine.columns.begin; column < mine.columns.end; column += ONNC_PANEL) {
        onnc_int8_sink sink;
        onnc_open_sink(&sink, &args->output, &args->finish, group, column, layer->outputs);
        const int32_t panel = group * panels + column / ONNC_PANEL;
        const onnc_int8_product product = {
            .left = task->scratch,
            .panel = (const int8_t *)layer->weights + panel * panel_bytes,
            .output = sink.data + rows.begin * sink.pixel_bytes,
            .rows = rows.end - rows.begin,
            .pairs = pairs,
        };
        (layer->wide ? onnc_int8_wide_gemm : onnc_int8_narrow_gemm)(&product, &sink);
      }
    }
  }
}
