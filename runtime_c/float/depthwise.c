/* Each row of the input goes to scratch with its padding, a slice of channels at a time, so that
   the arithmetic meets no edges and finds its inputs at fixed offsets. There it stays, in a ring of
   lines, while the kernel reaches it. That copy also gathers channels which lie apart, as a shuffle
   leaves them. */
#include "float/depthwise.h"
#include "partition.h"

enum {
  SLICE_CHANNELS = ONNC_DEPTHWISE_CHANNELS,
  TILE_PIXELS = ONNC_DEPTHWISE_PIXELS,
  TILE_VECTORS = 2,
  TILE_CHANNELS = TILE_VECTORS * ONNC_LANES,
  MAX_ADJACENT_TAPS = 5,
  LONG_TAPS = 4, /* A long row takes this many at a time. */
  /* Tasks take channels in units of this many, so that they write no cache line together. */
  TASK_CHANNELS = ONNC_CACHE_LINE / sizeof(float),
};

/* One row of results, for the channels of one slice. `lines` are under those rows of the kernel
   that lie inside the image, and `weights` are the first such row's. */
typedef struct onnc_depthwise_row {
  const onnc_depthwise_args *args;
  const float **lines, **lines_end, *weights;
  onnc_results results;
  int32_t channels;
} depthwise_row;

/* The sums of a register tile. Each takes its terms one after another, so hiding the latency of an
   addition takes eight of them. */
typedef onnc_vf32 depthwise_sums[TILE_VECTORS][TILE_PIXELS];

/* What an inner loop is compiled for. With `taps` of 0, the kernel's width and dilation are
   whatever the layer says; so is a `stride` of 0. A row that `is_long` has dilation 1. */
typedef struct {
  int taps, stride, group;
  bool is_long;
} depthwise_shape;

/* Adds some taps of a row at dilation 1, loading each input once for all the pixels that see it. */
ONNC_INLINE void depthwise_adjacent(onnc_vf32 *sums, const float *inputs, const float *weights,
                                    const int taps, const depthwise_shape shape) {
  onnc_vf32 filter[MAX_ADJACENT_TAPS];
  ONNC_UNROLLED for (int x = 0; x < taps; x++) filter[x] = onnc_load(weights + x * ONNC_LANES);
  ONNC_UNROLLED for (int i = 0; i < (TILE_PIXELS - 1) * shape.stride + taps; i++) {
    const onnc_vf32 input = onnc_load(inputs + i * SLICE_CHANNELS);
    ONNC_UNROLLED for (int p = 0; p < TILE_PIXELS; p++) {
      const int x = i - p * shape.stride;
      if (x >= 0 && x < taps) sums[p] = onnc_madd(input, filter[x], sums[p]);
    }
  }
}

/* Adds one tap. Within a group of several channels, each input feeds all the lanes. */
ONNC_INLINE void depthwise_tap(depthwise_sums sums, const float *line, const int32_t *inputs,
                               const float *const *weights, int32_t across,
                               const depthwise_shape shape) {
  ONNC_ROLLED for (int c = 0; c < shape.group; c++) {
    ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
      const onnc_vf32 weight = onnc_load(weights[v] + c * ONNC_LANES);
      const float *first = line + inputs[v] + c;
      ONNC_OPAQUE(first);
      ONNC_UNROLLED for (int p = 0; p < TILE_PIXELS; p++) {
        const float *input = first + p * across;
        const onnc_vf32 x = shape.group == 1 ? onnc_load(input) : onnc_splat(*input);
        sums[v][p] = onnc_madd(x, weight, sums[v][p]);
      }
    }
  }
}

/* Adds so many taps at dilation 1, and moves `weights` on past them. */
ONNC_INLINE void depthwise_add_taps(depthwise_sums sums, const float *line, const int32_t *inputs,
                                    const float **weights, const int taps,
                                    const depthwise_shape shape) {
  ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
    const float *first = line + inputs[v];
    ONNC_OPAQUE(first);
    ONNC_OPAQUE(weights[v]);
    /* A longer row of taps would not stay in registers. */
    const int some = taps > MAX_ADJACENT_TAPS ? taps / 2 : 0;
    if (some) depthwise_adjacent(sums[v], first, weights[v], some, shape);
    depthwise_adjacent(sums[v], first + some * SLICE_CHANNELS, weights[v] + some * ONNC_LANES,
                       taps - some, shape);
    weights[v] += taps * ONNC_LANES;
  }
}

/* Adds a row of the kernel. */
ONNC_INLINE void depthwise_add_line(depthwise_sums sums, const onnc_geometry *g, const float *line,
                                    const int32_t *inputs, const float **weights,
                                    const depthwise_shape shape) {
  if (shape.taps) {
    depthwise_add_taps(sums, line, inputs, weights, shape.taps, shape);
    return;
  }
  const int32_t across = (shape.stride ? shape.stride : g->stride[ONNC_WIDTH]) * SLICE_CHANNELS;
  int32_t x = g->kernel[ONNC_WIDTH];
  ONNC_ROLLED for (; shape.is_long && x >= LONG_TAPS;
                   x -= LONG_TAPS, line += LONG_TAPS * SLICE_CHANNELS) {
    depthwise_add_taps(sums, line, inputs, weights, LONG_TAPS, shape);
  }
  ONNC_ROLLED for (; x > 0; x--) {
    depthwise_tap(sums, line, inputs, weights, across, shape);
    line += g->dilation[ONNC_WIDTH] * SLICE_CHANNELS;
    ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) weights[v] += shape.group * ONNC_LANES;
  }
}

/* For a tile that has a residual, or lacks some of its channels. */
ONNC_NOINLINE void depthwise_store_slowly(const depthwise_row *row, depthwise_sums sums,
                                          int32_t column, int32_t pixels, onnc_range channels) {
  const onnc_epilogue *epilogue = row->results.epilogue;
  const onnc_vf32 low = onnc_splat(epilogue->low), high = onnc_splat(epilogue->high);
  ONNC_ROLLED for (int32_t c = channels.begin; c < channels.end; c += ONNC_LANES, sums++) {
    const onnc_results at = onnc_results_from(row->results, column, c);
    const int32_t lanes = channels.end - c, down = epilogue->residual.row_stride;
    ONNC_ROLLED for (int32_t p = 0; p < pixels; p++) {
      onnc_vf32 sum = (*sums)[p];
      if (at.residual) sum += onnc_load_partial(at.residual + p * down, lanes);
      onnc_store_partial(at.data + p * at.row_stride, onnc_clamp(sum, low, high), lanes);
    }
  }
}

ONNC_INLINE void depthwise_store(depthwise_sums sums, float *output, int32_t pixel_stride,
                                 int32_t pixels) {
  ONNC_UNROLLED for (int p = 0; p < TILE_PIXELS; p++, output += pixel_stride) {
    if (p && p == pixels) return;
    ONNC_OPAQUE(output);
    ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
      onnc_store(output + v * ONNC_LANES, sums[v][p]);
    }
  }
}

ONNC_INLINE void depthwise_compute(const depthwise_row *row, const depthwise_shape shape) {
  const onnc_geometry *g = &row->args->layer.geometry;
  const onnc_epilogue *epilogue = row->results.epilogue;
  const int32_t filter = g->kernel[ONNC_HEIGHT] * g->kernel[ONNC_WIDTH] * shape.group;
  const int32_t across = (shape.stride ? shape.stride : g->stride[ONNC_WIDTH]) * SLICE_CHANNELS;
  const int32_t width = g->output[ONNC_WIDTH], pixel_stride = row->results.row_stride;
  const bool clamps = epilogue->low > -__builtin_inff() || epilogue->high < __builtin_inff();

  ONNC_ROLLED for (int32_t channel = 0; channel < row->channels; channel += TILE_CHANNELS) {
    const bool is_plain = !row->results.residual && channel + TILE_CHANNELS <= row->channels;
    onnc_vf32 bias[TILE_VECTORS];
    const float *filters[TILE_VECTORS];
    int32_t inputs[TILE_VECTORS];
    ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
      /* A vector beyond the last channel repeats the first, and is not stored. */
      const int32_t c =
          channel + v * ONNC_LANES < row->channels ? channel + v * ONNC_LANES : channel;
      bias[v] = row->results.bias ? onnc_load_partial(row->results.bias + c, row->channels - c)
                                  : onnc_splat(0);
      filters[v] = row->weights + c * filter;
      inputs[v] = c;
    }
    float *output = row->results.data + channel;
    ONNC_ROLLED for (int32_t remaining = width; remaining > 0; remaining -= TILE_PIXELS) {
      depthwise_sums sums;
      const float *weights[TILE_VECTORS];
      ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
        ONNC_UNROLLED for (int p = 0; p < TILE_PIXELS; p++) sums[v][p] = bias[v];
        weights[v] = filters[v];
      }
      ONNC_ROLLED for (const float **line = row->lines; line < row->lines_end; line++) {
        depthwise_add_line(sums, g, *line, inputs, weights, shape);
      }
      if (is_plain) {
        if (clamps) {
          const onnc_vf32 low = onnc_splat(epilogue->low), high = onnc_splat(epilogue->high);
          ONNC_UNROLLED for (int i = 0; i < TILE_VECTORS * TILE_PIXELS; i++) {
            onnc_vf32 *sum = &sums[i / TILE_PIXELS][i % TILE_PIXELS];
            *sum = onnc_clamp(*sum, low, high);
          }
        }
        if (remaining >= TILE_PIXELS) {
          depthwise_store(sums, output, pixel_stride, TILE_PIXELS);
        } else {
          depthwise_store(sums, output, pixel_stride, remaining);
        }
      } else {
        depthwise_sums spilled;
        ONNC_UNROLLED for (int i = 0; i < TILE_VECTORS * TILE_PIXELS; i++) {
          spilled[i / TILE_PIXELS][i % TILE_PIXELS] = sums[i / TILE_PIXELS][i % TILE_PIXELS];
        }
        const onnc_range channels = {channel, onnc_min(channel + TILE_CHANNELS, row->channels)};
        depthwise_store_slowly(row, spilled, width - remaining, onnc_min(remaining, TILE_PIXELS),
                               channels);
      }
      output += TILE_PIXELS * pixel_stride;
      ONNC_UNROLLED for (int v = 0; v < TILE_VECTORS; v++) inputs[v] += TILE_PIXELS * across;
    }
  }
}

#define DEPTHWISE_LOOP(name, ...)                                                                  \
  ONNC_INTERNAL void name(const depthwise_row *row) {                                              \
    depthwise_compute(row, (depthwise_shape){__VA_ARGS__});                                        \
  }
DEPTHWISE_LOOP(onnc_depthwise_any, 0, 0, 1, false)
DEPTHWISE_LOOP(onnc_depthwise_long, 0, 1, 1, true)
DEPTHWISE_LOOP(onnc_depthwise_grouped_by_1, 0, 1, ONNC_LANES, false)
DEPTHWISE_LOOP(onnc_depthwise_grouped_by_2, 0, 2, ONNC_LANES, false)
DEPTHWISE_LOOP(onnc_depthwise_3_by_1, 3, 1, 1, false)
DEPTHWISE_LOOP(onnc_depthwise_3_by_2, 3, 2, 1, false)
DEPTHWISE_LOOP(onnc_depthwise_5_by_1, 5, 1, 1, false)
DEPTHWISE_LOOP(onnc_depthwise_5_by_2, 5, 2, 1, false)
DEPTHWISE_LOOP(onnc_depthwise_7_by_1, 7, 1, 1, false)

/* ---- Filling the lines ---- */

static void depthwise_gather(const onnc_depthwise_args *args, float *line, const float *row,
                             int32_t pixels, onnc_range channels) {
  const int32_t pixel_stride = args->layer.geometry.input_stride[ONNC_WIDTH];
  const float *end = line + pixels * SLICE_CHANNELS;
  int32_t run = channels.begin / args->run_length, position = channels.begin % args->run_length;
  ONNC_ROLLED for (int32_t c = channels.begin; c < channels.end; c += ONNC_LANES) {
    const float *from[ONNC_LANES];
    ONNC_UNROLLED for (int i = 0; i < ONNC_LANES; i++) {
      from[i] = row + run * args->layer.source.group_stride + position * args->channel_stride;
      /* Lanes beyond the last channel repeat it. */
      if (c + i + 1 < channels.end && ++position == args->run_length) run++, position = 0;
    }
    int32_t at = 0;
    ONNC_ROLLED for (float *to = line + (c - channels.begin); to < end;
                     to += SLICE_CHANNELS, at += pixel_stride) {
      onnc_vf32 v;
      ONNC_UNROLLED for (int i = 0; i < ONNC_LANES; i++) v[i] = from[i][at];
      onnc_store(to, v);
    }
  }
}

ONNC_INLINE void depthwise_copy_runs(float *to, const float *from, int32_t pixel_stride,
                                     int32_t pixels, const int channels) {
  ONNC_ROLLED for (; pixels > 0; pixels--, to += SLICE_CHANNELS, from += pixel_stride) {
    ONNC_OPAQUE(to);
    ONNC_OPAQUE(from);
    ONNC_UNROLLED for (int c = 0; c < channels; c += ONNC_LANES) {
      onnc_store(to + c, onnc_load(from + c));
    }
  }
}

ONNC_INTERNAL void onnc_depthwise_copy(const onnc_depthwise_args *args, float *line, int32_t image,
                                       int32_t y, int32_t pixels, onnc_range channels) {
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t pixel_stride = g->input_stride[ONNC_WIDTH];
  const float *row = (const float *)layer->source.data + image * g->image_stride +
                     y * g->input_stride[ONNC_HEIGHT];
  const bool adjacent = layer->source.group_stride == args->run_length &&
                        (args->run_length == 1 || args->channel_stride == 1);
  while (adjacent && channels.end - channels.begin >= ONNC_LANES) {
    const int32_t remaining = channels.end - channels.begin;
    const int32_t count = remaining == SLICE_CHANNELS  ? SLICE_CHANNELS
                          : remaining >= TILE_CHANNELS ? TILE_CHANNELS
                                                       : ONNC_LANES;
    const float *from = row + channels.begin;
    if (count == SLICE_CHANNELS) {
      depthwise_copy_runs(line, from, pixel_stride, pixels, SLICE_CHANNELS);
    } else if (count == TILE_CHANNELS) {
      depthwise_copy_runs(line, from, pixel_stride, pixels, TILE_CHANNELS);
    } else {
      depthwise_copy_runs(line, from, pixel_stride, pixels, ONNC_LANES);
    }
    line += count, channels.begin += count;
  }
  if (channels.begin < channels.end) depthwise_gather(args, line, row, pixels, channels);
}

/* ---- Bands ---- */

/* One task's work, and its scratch. */
typedef struct {
  const onnc_depthwise_args *args;
  onnc_depthwise_fill *fill;
  const float **lines;
  /* The floats of a line, and its pixels: of padding at its start, and then of the image. */
  int32_t line, before, inside;
} depthwise_job;

/* Some rows of an image, for one slice. If it `resumes`, the ring is as the row above left it. */
static void depthwise_slice(const depthwise_job *job, float *ring, int32_t image, onnc_range rows,
                            onnc_range channels, onnc_results results, bool resumes) {
  const onnc_depthwise_args *args = job->args;
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t gap = g->dilation[ONNC_HEIGHT], reach = (g->kernel[ONNC_HEIGHT] - 1) * gap + 1;
  const int32_t row_of_taps = g->kernel[ONNC_WIDTH] * layer->inputs;
  const float *weights =
      (const float *)layer->weights + channels.begin * g->kernel[ONNC_HEIGHT] * row_of_taps;
  depthwise_row row = {args, job->lines, NULL, NULL, results, channels.end - channels.begin};
  for (int32_t y = rows.begin; y < rows.end; y++, resumes = true) {
    const onnc_taps taps = onnc_taps_at(g, ONNC_HEIGHT, y);
    const int32_t held = resumes ? onnc_max(reach - g->stride[ONNC_HEIGHT], 0) : 0;
    const int32_t end = job->inside ? onnc_min(taps.origin + reach, g->input[ONNC_HEIGHT]) : 0;
    for (int32_t i = onnc_max(taps.origin + held, 0); i < end; i++) {
      float *line = ring + i % args->ring_lines * job->line + job->before * SLICE_CHANNELS;
      job->fill(args, line, image, i, job->inside, channels);
    }
    row.lines_end = row.lines;
    ONNC_ROLLED for (int32_t tap = taps.begin; tap < taps.end; tap++) {
      *row.lines_end++ = ring + (taps.origin + tap * gap) % args->ring_lines * job->line;
    }
    row.weights = weights + taps.begin * row_of_taps * ONNC_LANES;
    row.results = onnc_results_from(results, (y - rows.begin) * g->output[ONNC_WIDTH], 0);
    args->compute(&row);
  }
}

ONNC_INTERNAL void onnc_depthwise_between(const onnc_depthwise_args *args,
                                          const onnc_matrices *output, const onnc_task *task,
                                          onnc_depthwise_fill *fill, onnc_depthwise_drain *drain) {
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t height = g->output[ONNC_HEIGHT], width = g->output[ONNC_WIDTH];
  onnc_range rows = {0, g->batch * height}, channels = {0, layer->groups * layer->inputs};
  /* Tasks that divide the rows each fill the lines between them, so they should have several. */
  const bool is_banded = args->band_rows < height;
  const int32_t fewest =
      channels.end < task->count * TASK_CHANNELS ? 1 : 4 * g->kernel[ONNC_HEIGHT];
  if (drain || rows.end / task->count >= fewest) {
    rows = onnc_range_of(task, rows.end);
  } else {
    channels = onnc_columns_of(task, channels.end, TASK_CHANNELS);
  }
  const int32_t count = channels.end - channels.begin;
  if (rows.begin == rows.end || count == 0 || width == 0) return;

  depthwise_job job = {.args = args, .fill = fill, .line = args->line_pixels * SLICE_CHANNELS};
  job.before = onnc_min(g->pad[ONNC_WIDTH], args->line_pixels);
  job.inside = onnc_min(g->input[ONNC_WIDTH], args->line_pixels - job.before);
  /* A slice needs a ring of its own only to keep it for the next band. */
  const int32_t rings = is_banded ? onnc_ceil_div(count, SLICE_CHANNELS) : 1;
  /* Scratch holds the rings, the addresses of a row's lines, and a band for the drain. */
  float *const first_ring = task->scratch, *band = first_ring;
  for (int32_t i = 0; i < rings * args->ring_lines; i++, band += job.line) {
    const int32_t filled = (job.before + job.inside) * SLICE_CHANNELS;
    onnc_clear(band, job.before * SLICE_CHANNELS);
    onnc_clear(band + filled, job.line - filled);
  }
  job.lines = (const float **)band;
  band += g->kernel[ONNC_HEIGHT] * SLICE_CHANNELS;

  for (int32_t row = rows.begin, tall; row < rows.end; row += tall) {
    const int32_t image = row / height, y = row % height;
    tall = onnc_even_block(onnc_min(rows.end - row, height - y), args->band_rows);
    const onnc_index corner = {0, channels.begin / layer->inputs, row * width, 0};
    onnc_results results = {&layer->epilogue, onnc_element(&layer->epilogue.bias, corner),
                            onnc_element(&layer->epilogue.residual, corner),
                            drain ? band : onnc_element(output, corner),
                            drain ? count : output->row_stride};
    float *ring = first_ring;
    for (int32_t c = channels.begin; c < channels.end; c += SLICE_CHANNELS) {
      const onnc_range slice = {c, onnc_min(c + SLICE_CHANNELS, channels.end)};
      depthwise_slice(&job, ring, image, (onnc_range){y, y + tall}, slice,
                      onnc_results_from(results, 0, c - channels.begin), y && row > rows.begin);
      if (is_banded) ring += args->ring_lines * job.line;
    }
    /* An activation is faster along whole pixels than along those of one slice. */
    onnc_activate(results, tall * width, count);
    if (drain) drain(args, band, (onnc_range){row * width, (row + tall) * width});
  }
}

ONNC_INTERNAL void onnc_depthwise(const onnc_depthwise_args *args, const onnc_task *task) {
  onnc_depthwise_between(args, &args->output, task, onnc_depthwise_copy, NULL);
}
