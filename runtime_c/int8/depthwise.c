/* Depthwise convolution, two taps to a dot product. The inputs are multiplied as they are, and
   each channel's sum starts from what its zero point would have taken off. */
#include "int8/gemm.h"

/* Scratch holds a sink for each panel, a pixel of padding, and the two lists of taps. */
typedef struct {
  const onnc_int8_layer *layer;
  onnc_int8_sink *sinks;
  uint8_t *padding;
  /* Where each tap lies from the window's origin: anywhere inside the image, and at one edge. */
  intptr_t *inner_taps, *edge_taps;
  int32_t taps, pairs;
} taps_job;

ONNC_INLINE void taps_add_up(onnc_ints *sums, const taps_job *job, const onnc_shorts *weights,
                             intptr_t origin, const intptr_t *taps, int32_t channels,
                             const bool is_signed) {
  ONNC_ROLLED for (int32_t pair = job->pairs; pair > 0; pair--) {
    ONNC_OPAQUE(weights);
    ONNC_OPAQUE(taps);
    onnc_shorts inputs[ONNC_PANEL_VECTORS];
    const uint8_t flip = onnc_flip(is_signed);
    onnc_pair_up(inputs, onnc_load_bytes((const uint8_t *)(origin + taps[0]), channels) ^ flip,
                 onnc_load_bytes((const uint8_t *)(origin + taps[1]), channels) ^ flip);
    ONNC_UNROLLED for (int v = 0; v < ONNC_PANEL_VECTORS; v++) {
      sums[v] += onnc_dot(inputs[v], weights[v]);
    }
    weights += ONNC_PANEL_VECTORS;
    taps += 2;
  }
}

ONNC_INLINE void taps_pixel(const taps_job *job, intptr_t origin, const intptr_t *taps,
                            int32_t pixel, const bool is_signed) {
  const onnc_shorts *weights = job->layer->weights;
  const onnc_int8_sink *sink = job->sinks;
  ONNC_ROLLED for (int32_t left = job->layer->groups; left > 0; left -= ONNC_PANEL, sink++) {
    ONNC_OPAQUE(sink);
    onnc_ints sums[ONNC_PANEL_VECTORS];
    ONNC_UNROLLED for (int v = 0; v < ONNC_PANEL_VECTORS; v++) sums[v] = sink->bias[v];
    if (left >= ONNC_PANEL) {
      taps_add_up(sums, job, weights, origin, taps, ONNC_PANEL, is_signed);
    } else {
      taps_add_up(sums, job, weights, origin, taps, left, is_signed);
    }
    onnc_sink_pixel(sink, sink->data + pixel * sink->pixel_bytes, sums);
    weights += job->pairs * ONNC_PANEL_VECTORS;
    origin += ONNC_PANEL;
  }
}

/* Points the taps that fall outside the image at the pixel of padding. */
static void taps_at_edge(const taps_job *job, intptr_t origin, onnc_line line, onnc_taps across) {
  const int32_t *kernel = job->layer->geometry.kernel;
  int32_t tap = 0;
  for (int32_t z = 0; z < kernel[ONNC_DEPTH]; z++) {
    for (int32_t y = 0; y < kernel[ONNC_HEIGHT]; y++) {
      const bool inside = onnc_is_inside(line.depth, z) && onnc_is_inside(line.height, y);
      ONNC_ROLLED for (int32_t x = 0; x < kernel[ONNC_WIDTH]; x++, tap++) {
        job->edge_taps[tap] = inside && onnc_is_inside(across, x) ? job->inner_taps[tap]
                                                                  : (intptr_t)job->padding - origin;
      }
    }
  }
  job->edge_taps[tap] = job->edge_taps[0];
}

ONNC_INLINE void taps_line(const taps_job *job, int32_t index, const bool is_signed) {
  const onnc_geometry *g = &job->layer->geometry;
  const onnc_line line = onnc_line_at(g, index);
  const int32_t width = g->output[ONNC_WIDTH];
  const int32_t rows = (line.depth.end - line.depth.begin) * (line.height.end - line.height.begin);
  ONNC_ROLLED for (int32_t column = 0; column < width; column++) {
    const onnc_taps across = onnc_taps_at(g, ONNC_WIDTH, column);
    const intptr_t origin =
        (intptr_t)job->layer->source.data + (line.offset + across.origin * g->step[ONNC_WIDTH]);
    const bool whole = rows * (across.end - across.begin) == job->taps;
    if (!whole) taps_at_edge(job, origin, line, across);
    taps_pixel(job, origin, whole ? job->inner_taps : job->edge_taps, index * width + column,
               is_signed);
  }
}

ONNC_NOINLINE void taps_signed_line(const taps_job *job, int32_t i) { taps_line(job, i, true); }
ONNC_NOINLINE void taps_unsigned_line(const taps_job *job, int32_t i) { taps_line(job, i, false); }

static void taps_prepare(const taps_job *job, const onnc_int8_depthwise_args *args) {
  const onnc_int8_layer *layer = job->layer;
  const onnc_geometry *g = &layer->geometry;
  ONNC_ROLLED for (int32_t tap = 0; tap < job->taps; tap++) {
    const int32_t row = tap / g->kernel[ONNC_WIDTH];
    job->inner_taps[tap] = row / g->kernel[ONNC_HEIGHT] * onnc_tap_step(g, ONNC_DEPTH) +
                           row % g->kernel[ONNC_HEIGHT] * onnc_tap_step(g, ONNC_HEIGHT) +
                           tap % g->kernel[ONNC_WIDTH] * onnc_tap_step(g, ONNC_WIDTH);
  }
  /* An odd tap's partner has weights of 0, so it need only be somewhere that may be read. */
  job->inner_taps[job->taps] = 0;
  onnc_fill_bytes(job->padding, (uint8_t)*layer->source.zero, layer->groups);

  const onnc_shorts zero = (onnc_shorts){0} + (int16_t)onnc_unsigned_zero(&layer->source);
  const onnc_shorts *weights = layer->weights;
  ONNC_ROLLED for (int32_t channel = 0; channel < layer->groups; channel += ONNC_PANEL) {
    onnc_int8_sink *sink = job->sinks + channel / ONNC_PANEL;
    onnc_open_sink(sink, &args->output, &args->finish, 0, channel, layer->groups);
    ONNC_ROLLED for (int32_t i = 0; i < job->pairs * ONNC_PANEL_VECTORS; i++) {
      sink->bias[i % ONNC_PANEL_VECTORS] -= onnc_dot(zero, *weights++);
    }
  }
}

ONNC_INTERNAL void onnc_int8_depthwise(const onnc_int8_depthwise_args *args,
                                       const onnc_task *task) {
  _Static_assert(sizeof(onnc_int8_sink) <= 240, "kernels/integer.py allows for no more scratch");
  const onnc_int8_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t panels = onnc_ceil_div(layer->groups, ONNC_PANEL);
  taps_job job = {.layer = layer, .sinks = task->scratch};
  job.taps = g->kernel[0] * g->kernel[1] * g->kernel[2];
  job.pairs = onnc_ceil_div(job.taps, 2);
  job.padding = (uint8_t *)(job.sinks + panels);
  job.inner_taps = (intptr_t *)(job.padding + panels * ONNC_PANEL);
  job.edge_taps = job.inner_taps + job.taps + 1;
  taps_prepare(&job, args);
  const onnc_range mine = onnc_range_of(task, onnc_line_count(g));
  for (int32_t line = mine.begin; line < mine.end; line++) {
    (layer->source.is_signed ? taps_signed_line : taps_unsigned_line)(&job, line);
  }
}
