/* A band of rows, one cache line of channels deep, is copied to scratch with its padding, so that
   the arithmetic meets no edges and finds its inputs at fixed offsets. That copy also gathers
   channels which lie apart, as a shuffle leaves them. */
#include "float/depthwise.h"

enum {
  BAND_CHANNELS = ONNC_DEPTHWISE_CHANNELS,
  TILE_PIXELS = ONNC_DEPTHWISE_PIXELS,
  TILE_VECTORS = 2,
  MAX_ADJACENT_TAPS = 5,
};

/* One row of results, for the channels of one band. */
typedef struct onnc_depthwise_row {
  const onnc_depthwise_args *args;
  const float *band, *weights;
  onnc_results results;
  int32_t line, channels;
} depthwise_row;

/* The sums of a register tile. Each takes its terms one after another, so hiding the latency of an
   addition takes eight of them. */
typedef onnc_vf32 depthwise_sums[TILE_VECTORS][TILE_PIXELS];

/* Adds one row of taps at dilation 1, loading each input once for all the pixels that see it. */
ONNC_INLINE void depthwise_adjacent(onnc_vf32 *sums, const float *inputs, const float *weights,
                                    const int taps, const int stride) {
  onnc_vf32 filter[MAX_ADJACENT_TAPS];
  ONNC_UNROLLED for (int x = 0; x < taps; x++) filter[x] = onnc_load(weights + x * ONNC_LANES);
  ONNC_UNROLLED for (int i = 0; i < (TILE_PIXELS - 1) * stride + taps; i++) {
    const onnc_vf32 input = onnc_load(inputs + i * BAND_CHANNELS);
    ONNC_UNROLLED for (int p = 0; p < TILE_PIXELS; p++) {
      const int x = i - p * stride;
      if (x >= 0 && x < taps) sums[p] = onnc_madd(input, filter[x], sums[p]);
    }
  }
}

/* Adds one tap. Within a `group` of several channels, each input feeds all the lanes. */
ONNC_INLINE void depthwise_tap(depthwise_sums sums, const float *const *inputs,
                               const float *const *weights, int32_t across, const int group) {
  ONNC_ROLLED for (int c = 0; c < group; c++) {
    ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
      const onnc_vf32 weight = onnc_load(weights[v] + c * ONNC_LANES);
      const float *first = inputs[v] + c;
      ONNC_OPAQUE(first);
      ONNC_UNROLLED for (int p = 0; p < TILE_PIXELS; p++) {
        const float *input = first + p * across;
        sums[v][p] =
            onnc_madd(group == 1 ? onnc_load(input) : onnc_splat(*input), weight, sums[v][p]);
      }
    }
  }
}

ONNC_INLINE void depthwise_store(const depthwise_row *row, depthwise_sums sums, int32_t column,
                                 int32_t channel) {
  const onnc_layer *layer = &row->args->layer;
  const onnc_vf32 low = onnc_splat(layer->epilogue.low), high = onnc_splat(layer->epilogue.high);
  const int32_t pixels = layer->geometry.output[ONNC_WIDTH] - column,
                pixel_stride = row->results.row_stride;
  const int32_t lanes = row->channels - channel;
  float *output = row->results.data + column * pixel_stride + channel;
  if (!row->results.residual && lanes >= TILE_VECTORS * ONNC_LANES) {
    ONNC_UNROLLED for (int p = 0; p < TILE_PIXELS; p++, output += pixel_stride) {
      if (p && p == pixels) return;
      ONNC_OPAQUE(output);
      ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
        onnc_store(output + v * ONNC_LANES, onnc_clamp(sums[v][p], low, high));
      }
    }
    return;
  }
  depthwise_sums spilled;
  ONNC_UNROLLED for (int i = 0; i < TILE_VECTORS * TILE_PIXELS; i++) {
    spilled[i / TILE_PIXELS][i % TILE_PIXELS] = sums[i / TILE_PIXELS][i % TILE_PIXELS];
  }
  ONNC_ROLLED for (int32_t p = 0; p < onnc_min(pixels, TILE_PIXELS); p++, output += pixel_stride) {
    const float *residual = onnc_advance(
        row->results.residual, (column + p) * layer->epilogue.residual.row_stride + channel);
    ONNC_ROLLED for (int32_t c = 0; c < onnc_min(lanes, TILE_VECTORS * ONNC_LANES);
                     c += ONNC_LANES) {
      onnc_vf32 sum = spilled[c / ONNC_LANES][p];
      if (residual) sum += onnc_load_partial(residual + c, lanes - c);
      onnc_store_partial(output + c, onnc_clamp(sum, low, high), lanes - c);
    }
  }
}

/* With `taps` of 0, the kernel's width and dilation are whatever the layer says; so is a `stride`
   of 0. */
ONNC_INLINE void depthwise_compute(const depthwise_row *row, const int taps, const int stride,
                                   const int group) {
  const onnc_geometry *g = &row->args->layer.geometry;
  const int32_t wide = taps ? taps : g->kernel[ONNC_WIDTH], tall = g->kernel[ONNC_HEIGHT];
  const int32_t across = (stride ? stride : g->stride[ONNC_WIDTH]) * BAND_CHANNELS;
  const int32_t down = g->dilation[ONNC_HEIGHT] * row->line, width = g->output[ONNC_WIDTH];

  ONNC_ROLLED for (int32_t channel = 0; channel < row->channels;
                   channel += TILE_VECTORS * ONNC_LANES) {
    onnc_vf32 bias[TILE_VECTORS];
    const float *filters[TILE_VECTORS], *sources[TILE_VECTORS];
    ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
      /* A vector beyond the last channel repeats the first, and is not stored. */
      const int32_t c =
          channel + v * ONNC_LANES < row->channels ? channel + v * ONNC_LANES : channel;
      bias[v] = row->results.bias ? onnc_load_partial(row->results.bias + c, row->channels - c)
                                  : onnc_splat(0);
      filters[v] = row->weights + c * tall * wide * group;
      sources[v] = row->band + c / group * group;
    }
    ONNC_ROLLED for (int32_t column = 0; column < width; column += TILE_PIXELS) {
      depthwise_sums sums;
      const float *inputs[TILE_VECTORS], *weights[TILE_VECTORS];
      ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
        ONNC_UNROLLED for (int p = 0; p < TILE_PIXELS; p++) sums[v][p] = bias[v];
        inputs[v] = sources[v] + column * across;
        weights[v] = filters[v];
      }
      /* An iteration is a row of taps, or else one tap. */
      const int32_t gap = g->dilation[ONNC_WIDTH] * BAND_CHANNELS;
      ONNC_ROLLED for (int32_t remaining = taps ? tall : tall * wide, x = 0; remaining > 0;
                       remaining--) {
        ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
          ONNC_OPAQUE(inputs[v]);
          ONNC_OPAQUE(weights[v]);
          /* A longer row of taps would not stay in registers. */
          const int some = taps > MAX_ADJACENT_TAPS ? taps / 2 : 0;
          if (some) depthwise_adjacent(sums[v], inputs[v], weights[v], some, stride);
          if (taps)
            depthwise_adjacent(sums[v], inputs[v] + some * BAND_CHANNELS,
                               weights[v] + some * ONNC_LANES, taps - some, stride);
        }
        if (!taps) depthwise_tap(sums, inputs, weights, across, group);
        x = taps || x + 1 == wide ? 0 : x + 1;
        ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
          inputs[v] += taps ? down : x ? gap : down - (wide - 1) * gap;
          weights[v] += (taps ? taps : group) * ONNC_LANES;
        }
      }
      depthwise_store(row, sums, column, channel);
    }
  }
}

ONNC_INTERNAL void onnc_depthwise_any(const depthwise_row *row) { depthwise_compute(row, 0, 0, 1); }
ONNC_INTERNAL void onnc_depthwise_grouped_by_1(const depthwise_row *row) {
  depthwise_compute(row, 0, 1, ONNC_LANES);
}
ONNC_INTERNAL void onnc_depthwise_grouped_by_2(const depthwise_row *row) {
  depthwise_compute(row, 0, 2, ONNC_LANES);
}
ONNC_INTERNAL void onnc_depthwise_3_by_1(const depthwise_row *row) {
  depthwise_compute(row, 3, 1, 1);
}
ONNC_INTERNAL void onnc_depthwise_3_by_2(const depthwise_row *row) {
  depthwise_compute(row, 3, 2, 1);
}
ONNC_INTERNAL void onnc_depthwise_5_by_1(const depthwise_row *row) {
  depthwise_compute(row, 5, 1, 1);
}
ONNC_INTERNAL void onnc_depthwise_5_by_2(const depthwise_row *row) {
  depthwise_compute(row, 5, 2, 1);
}
ONNC_INTERNAL void onnc_depthwise_7_by_1(const depthwise_row *row) {
  depthwise_compute(row, 7, 1, 1);
}

/* Where a band's channels lie within a pixel of the source. */
typedef struct {
  int32_t count, offsets[BAND_CHANNELS];
  bool adjacent;
} depthwise_channels;

static depthwise_channels depthwise_locate(const onnc_depthwise_args *args, int32_t first) {
  const onnc_layer *layer = &args->layer;
  depthwise_channels channels;
  channels.count = onnc_min(layer->groups * layer->inputs - first, BAND_CHANNELS);
  channels.adjacent = true;
  int32_t run = first / args->run_length, position = first % args->run_length;
  ONNC_ROLLED for (int32_t c = 0; c < BAND_CHANNELS; c++) {
    channels.offsets[c] = run * layer->source.group_stride + position * args->channel_stride;
    channels.adjacent &= c >= channels.count || channels.offsets[c] == channels.offsets[0] + c;
    /* Lanes beyond the last channel repeat it. */
    if (c + 1 < channels.count && ++position == args->run_length) run++, position = 0;
  }
  return channels;
}

/* Fills one line of the band from an input row, or from NULL with padding alone. */
ONNC_NOINLINE void depthwise_pack_line(const onnc_geometry *g, float *line, int32_t pixels,
                                       const float *row, const depthwise_channels *channels) {
  const int32_t before = row ? onnc_min(g->pad[ONNC_WIDTH], pixels) : pixels;
  const int32_t inside = onnc_min(g->input[ONNC_WIDTH], pixels - before);
  const int32_t pixel_stride = g->input_stride[ONNC_WIDTH];
  float *const start = line + before * BAND_CHANNELS, *const end = start + inside * BAND_CHANNELS;
  onnc_clear(line, before * BAND_CHANNELS);
  onnc_clear(end, (pixels - before - inside) * BAND_CHANNELS);
  if (inside == 0) return;
  if (channels->adjacent && channels->count == BAND_CHANNELS) {
    const float *from = row + channels->offsets[0];
    ONNC_ROLLED for (float *to = start; to < end; to += BAND_CHANNELS, from += pixel_stride) {
      ONNC_OPAQUE(to);
      ONNC_OPAQUE(from);
      ONNC_UNROLLED for (int c = 0; c < BAND_CHANNELS; c += ONNC_LANES) {
        onnc_store(to + c, onnc_load(from + c));
      }
    }
    return;
  }
  ONNC_ROLLED for (int32_t c = 0; c < channels->count; c += ONNC_LANES) {
    const float *from[ONNC_LANES];
    ONNC_UNROLLED for (int i = 0; i < ONNC_LANES; i++) from[i] = row + channels->offsets[c + i];
    const bool adjacent = channels->adjacent && c + ONNC_LANES <= channels->count;
    int32_t at = 0;
    ONNC_ROLLED for (float *to = start + c; to < end; to += BAND_CHANNELS, at += pixel_stride) {
      onnc_vf32 v;
      if (adjacent) {
        v = onnc_load(from[0] + at);
      } else {
        ONNC_UNROLLED for (int i = 0; i < ONNC_LANES; i++) v[i] = from[i][at];
      }
      onnc_store(to, v);
    }
  }
}

/* The inputs that `count` outputs span along an axis. */
ONNC_INLINE int32_t depthwise_span(const onnc_geometry *g, int axis, int32_t count) {
  return (count - 1) * g->stride[axis] + (g->kernel[axis] - 1) * g->dilation[axis] + 1;
}

static void depthwise_band(const onnc_depthwise_args *args, float *band, int32_t image,
                           onnc_range rows, int32_t channel) {
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t width = g->output[ONNC_WIDTH], stride = g->stride[ONNC_HEIGHT];
  const depthwise_channels channels = depthwise_locate(args, channel);
  const int32_t group = channel / layer->inputs;
  const int32_t pixels =
      depthwise_span(g, ONNC_WIDTH, onnc_ceil_div(width, TILE_PIXELS) * TILE_PIXELS);
  const int32_t line = pixels * BAND_CHANNELS;

  const float *source = (const float *)layer->source.data + image * g->image_stride;
  for (int32_t i = 0; i < depthwise_span(g, ONNC_HEIGHT, rows.end - rows.begin); i++) {
    const int32_t y = rows.begin * stride - g->pad[ONNC_HEIGHT] + i;
    const bool inside = y >= 0 && y < g->input[ONNC_HEIGHT];
    const float *row = inside ? source + y * g->input_stride[ONNC_HEIGHT] : NULL;
    depthwise_pack_line(g, band + i * line, pixels, row, &channels);
  }

  for (int32_t y = rows.begin; y < rows.end; y++) {
    const int32_t pixel = (image * g->output[ONNC_HEIGHT] + y) * width;
    const depthwise_row row = {
        .args = args,
        .band = band + (y - rows.begin) * stride * line,
        .weights = (const float *)layer->weights +
                   channel * g->kernel[ONNC_HEIGHT] * g->kernel[ONNC_WIDTH] * layer->inputs,
        .results =
            onnc_results_at(&args->output, &layer->epilogue, (onnc_index){0, group, pixel, 0}),
        .line = line,
        .channels = channels.count,
    };
    args->compute(&row);
  }
}

ONNC_INTERNAL void onnc_depthwise(const onnc_depthwise_args *args, const onnc_task *task) {
  const onnc_geometry *g = &args->layer.geometry;
  const int32_t height = g->output[ONNC_HEIGHT];
  const int32_t bands = onnc_ceil_div(height, args->band_rows);
  const onnc_layer *layer = &args->layer;
  const int32_t channels = layer->groups * layer->inputs, width = g->output[ONNC_WIDTH];
  const int32_t slices = onnc_ceil_div(channels, BAND_CHANNELS);
  const onnc_range own = onnc_range_of(task, g->batch * bands * slices);
  for (int32_t unit = own.begin, count; unit < own.end; unit += count) {
    const int32_t band = unit / slices % bands, image = unit / slices / bands;
    const onnc_range rows = {band * height / bands, (band + 1) * height / bands};
    count = onnc_min(own.end - unit, slices - unit % slices);
    const int32_t first = unit % slices * BAND_CHANNELS;
    const int32_t end = onnc_min(first + count * BAND_CHANNELS, channels);
    for (int32_t channel = first; channel < end; channel += BAND_CHANNELS) {
      depthwise_band(args, task->scratch, image, rows, channel);
    }
    /* An activation is faster along whole pixels than along those of one slice. */
    const onnc_index corner = {0, first / layer->inputs, (image * height + rows.begin) * width, 0};
    onnc_activate(onnc_results_at(&args->output, &layer->epilogue, corner),
                  (rows.end - rows.begin) * width, end - first);
  }
}
