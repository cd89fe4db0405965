/* Depthwise convolution. A band of rows, one cache line of channels deep, is copied to scratch
   with its padding, so that the arithmetic meets no edges and finds its inputs at fixed offsets. */
#include "float/kernels.h"
#include "float/vector.h"

enum { BAND_CHANNELS = 16, BAND_PIXELS = 4 };

/* One row of results, for the channels of one band. */
typedef struct {
  const onnc_depthwise_args *args;
  const float *band, *weights, *bias, *residual;
  float *output;
  int32_t line, channels;
} depthwise_row;

/* With `taps` of 0 the kernel's width, stride and dilation are whatever the layer says. Otherwise
   the pixels of a turn share their loads. */
ONNC_INLINE void depthwise_compute(const depthwise_row *row, const int taps, const int stride) {
  const onnc_layer *layer = &row->args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t width = g->output[ONNC_WIDTH], output_step = row->args->output.pixel;
  const int32_t wide = taps ? taps : g->kernel[ONNC_WIDTH], tall = g->kernel[ONNC_HEIGHT];
  const int32_t across = (taps ? stride : g->stride[ONNC_WIDTH]) * BAND_CHANNELS;
  const int32_t down = g->dilation[ONNC_HEIGHT] * row->line;

  for (int32_t channel = 0; channel < row->channels; channel += ONNC_LANES) {
    const int32_t lanes = row->channels - channel;
    const float *filter = row->weights + channel * tall * wide;
    const onnc_vector bias = row->bias ? onnc_load_some(row->bias + channel, lanes) : onnc_splat(0);
    ONNC_ROLLED for (int32_t column = 0; column < width; column += BAND_PIXELS) {
      onnc_vector sums[BAND_PIXELS] = {bias, bias, bias, bias};
      const float *inputs = row->band + column * across + channel, *weights = filter;
      ONNC_ROLLED for (int32_t y = 0; y < tall; y++, inputs += down, weights += wide * ONNC_LANES) {
        ONNC_OPAQUE(inputs);
        ONNC_OPAQUE(weights);
        if (taps) {
          ONNC_UNROLLED for (int x = 0; x < taps; x++) {
            const onnc_vector weight = onnc_load(weights + x * ONNC_LANES);
            ONNC_UNROLLED for (int p = 0; p < BAND_PIXELS; p++) {
              sums[p] =
                  onnc_madd(onnc_load(inputs + p * across + x * BAND_CHANNELS), weight, sums[p]);
            }
          }
        } else {
          ONNC_ROLLED for (int32_t x = 0; x < wide; x++) {
            const onnc_vector weight = onnc_load(weights + x * ONNC_LANES);
            const float *tap = inputs + x * g->dilation[ONNC_WIDTH] * BAND_CHANNELS;
            ONNC_UNROLLED for (int p = 0; p < BAND_PIXELS; p++) {
              sums[p] = onnc_madd(onnc_load(tap + p * across), weight, sums[p]);
            }
          }
        }
      }
      const onnc_vector low = onnc_splat(layer->finish.low), high = onnc_splat(layer->finish.high);
      float *output = row->output + column * output_step + channel;
      if (!row->residual && lanes >= ONNC_LANES && column + BAND_PIXELS <= width) {
        ONNC_UNROLLED for (int p = 0; p < BAND_PIXELS; p++) {
          onnc_store(output + p * output_step, onnc_clamp(sums[p], low, high));
        }
        continue;
      }
      ONNC_UNROLLED for (int p = 0; p < BAND_PIXELS; p++) {
        if (column + p >= width) break;
        if (row->residual) {
          const float *residual = row->residual + (column + p) * layer->residual.pixel;
          sums[p] += onnc_load_some(residual + channel, lanes);
        }
        onnc_store_some(output + p * output_step, onnc_clamp(sums[p], low, high), lanes);
      }
    }
  }
}

typedef void depthwise_function(const depthwise_row *row);
static void depthwise_any(const depthwise_row *row) { depthwise_compute(row, 0, 0); }
static void depthwise_3(const depthwise_row *row) { depthwise_compute(row, 3, 1); }
static void depthwise_3_by_2(const depthwise_row *row) { depthwise_compute(row, 3, 2); }
static void depthwise_5(const depthwise_row *row) { depthwise_compute(row, 5, 1); }
static void depthwise_5_by_2(const depthwise_row *row) { depthwise_compute(row, 5, 2); }

static depthwise_function *depthwise_choose(const onnc_geometry *g) {
  const int32_t taps = g->kernel[ONNC_WIDTH], stride = g->stride[ONNC_WIDTH];
  if (g->dilation[ONNC_WIDTH] != 1 || stride > 2) return depthwise_any;
  if (taps == 3) return stride == 1 ? depthwise_3 : depthwise_3_by_2;
  if (taps == 5) return stride == 1 ? depthwise_5 : depthwise_5_by_2;
  return depthwise_any;
}

/* Fills one line of the band from an input row, or from NULL with padding alone. */
ONNC_NOINLINE void depthwise_stage(const onnc_geometry *g, float *line, int32_t pixels,
                                   const float *row, int32_t channels) {
  const int32_t before = row ? onnc_min(g->pad[ONNC_WIDTH], pixels) : pixels;
  const int32_t inside = onnc_min(g->input[ONNC_WIDTH], pixels - before);
  const int32_t step = g->step[ONNC_WIDTH];
  onnc_clear(line, before * BAND_CHANNELS);
  float *to = line + before * BAND_CHANNELS, *const end = to + inside * BAND_CHANNELS;
  if (channels == BAND_CHANNELS) {
    ONNC_ROLLED for (; to < end; to += BAND_CHANNELS, row += step) {
      ONNC_OPAQUE(to);
      ONNC_OPAQUE(row);
      ONNC_UNROLLED for (int c = 0; c < BAND_CHANNELS; c += ONNC_LANES) {
        onnc_store(to + c, onnc_load(row + c));
      }
    }
  } else {
    ONNC_ROLLED for (; to < end; to += BAND_CHANNELS, row += step) {
      ONNC_UNROLLED for (int c = 0; c < BAND_CHANNELS; c += ONNC_LANES) {
        if (c < channels) onnc_store(to + c, onnc_load_some(row + c, channels - c));
      }
    }
  }
  onnc_clear(end, (pixels - before - inside) * BAND_CHANNELS);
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
  const int32_t channels = onnc_min(layer->groups - channel, BAND_CHANNELS);
  const int32_t pixels =
      depthwise_span(g, ONNC_WIDTH, onnc_ceil_div(width, BAND_PIXELS) * BAND_PIXELS);
  const int32_t line = pixels * BAND_CHANNELS;

  const float *source = layer->source + image * g->image_step + channel;
  for (int32_t i = 0; i < depthwise_span(g, ONNC_HEIGHT, rows.end - rows.begin); i++) {
    const int32_t y = rows.begin * stride - g->pad[ONNC_HEIGHT] + i;
    const bool inside = y >= 0 && y < g->input[ONNC_HEIGHT];
    const float *row = inside ? source + y * g->step[ONNC_HEIGHT] : NULL;
    depthwise_stage(g, band + i * line, pixels, row, channels);
  }

  depthwise_function *compute = depthwise_choose(g);
  for (int32_t y = rows.begin; y < rows.end; y++) {
    const int32_t pixel = (image * g->output[ONNC_HEIGHT] + y) * width;
    const depthwise_row row = {
        .args = args,
        .band = band + (y - rows.begin) * stride * line,
        .weights = layer->weights + channel * g->kernel[ONNC_HEIGHT] * g->kernel[ONNC_WIDTH],
        .bias = onnc_pixel(&layer->bias, 0, channel),
        .residual = onnc_pixel(&layer->residual, pixel, channel),
        .output = onnc_pixel(&args->output, pixel, channel),
        .line = line,
        .channels = channels,
    };
    compute(&row);
    onnc_activation *activation = layer->finish.activation;
    if (activation) activation(row.output, width, args->output.pixel, channels);
  }
}

ONNC_INTERNAL void onnc_depthwise(const onnc_depthwise_args *args, const onnc_share *share) {
  const onnc_geometry *g = &args->layer.geometry;
  const int32_t height = g->output[ONNC_HEIGHT];
  const int32_t bands = onnc_ceil_div(height, args->band_rows);
  const int32_t slices = onnc_ceil_div(args->layer.groups, BAND_CHANNELS);
  const onnc_range mine = onnc_range_of(share, g->batch * bands * slices);
  for (int32_t unit = mine.begin; unit < mine.end; unit++) {
    const int32_t band = unit / slices % bands;
    const onnc_range rows = {band * height / bands, (band + 1) * height / bands};
    depthwise_band(args, share->scratch, unit / slices / bands, rows,
                   unit % slices * BAND_CHANNELS);
  }
}
