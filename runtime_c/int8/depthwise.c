/* Depthwise convolution, two taps to a dot product. The inputs are multiplied as they are, and
   each channel's sum starts from what its zero point would have taken off. */
#include "int8/depthwise.h"

/* Scratch holds the epilogue of each panel, a pixel of padding, and the two lists of taps. */
typedef struct onnc_int8_depthwise_job {
  const onnc_layer *layer;
  onnc_panel_epilogue *panels;
  uint8_t *padding;
  /* Where each tap lies from the window's origin: anywhere inside the image, and at one edge. */
  intptr_t *inner_taps, *edge_taps;
  int32_t taps, pairs;
} taps_job;

/* A kernel of 3x3 has so many, and its loop is unrolled. */
enum { USUAL_PAIRS = 5 };

ONNC_INLINE void taps_add_pair(onnc_vi32 *sums, const onnc_vi16 *weights, intptr_t origin,
                               const intptr_t *taps, int32_t channels, const bool is_signed) {
  onnc_vi16 inputs[ONNC_WIDENED];
  const uint8_t flip = onnc_sign_flip(is_signed);
  onnc_interleave(inputs, onnc_load_u8((const uint8_t *)(origin + taps[0]), channels) ^ flip,
                  onnc_load_u8((const uint8_t *)(origin + taps[1]), channels) ^ flip);
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) sums[v] += onnc_dot(inputs[v], weights[v]);
}

ONNC_INLINE void taps_add_up(onnc_vi32 *sums, int32_t pairs, const onnc_vi16 *weights,
                             intptr_t origin, const intptr_t *taps, int32_t channels,
                             const bool is_signed) {
  ONNC_ROLLED for (; pairs > 0; pairs--, weights += ONNC_WIDENED, taps += 2) {
    ONNC_OPAQUE(weights);
    ONNC_OPAQUE(taps);
    taps_add_pair(sums, weights, origin, taps, channels, is_signed);
  }
}

ONNC_INLINE void taps_add_usual(onnc_vi32 *sums, const onnc_vi16 *weights, intptr_t origin,
                                const intptr_t *taps, const bool is_signed) {
  ONNC_OPAQUE(weights);
  ONNC_OPAQUE(taps);
  ONNC_UNROLLED for (int pair = 0; pair < USUAL_PAIRS; pair++) {
    taps_add_pair(sums, weights + pair * ONNC_WIDENED, origin, taps + 2 * pair, ONNC_INT8_PANEL,
                  is_signed);
    if (pair + 1 < USUAL_PAIRS && onnc_never(USUAL_PAIRS)) return;
  }
}

ONNC_INLINE void taps_pixel(const taps_job *job, intptr_t origin, const intptr_t *taps,
                            int32_t pixel, const bool is_signed, const onnc_store_kind kind) {
  const onnc_vi16 *weights = job->layer->weights;
  const onnc_panel_epilogue *panel = job->panels;
  const int32_t pairs = job->pairs;
  ONNC_ROLLED for (int32_t remaining = job->layer->groups; remaining > 0;
                   remaining -= ONNC_INT8_PANEL, panel++) {
    ONNC_OPAQUE(panel);
    onnc_vi32 sums[ONNC_WIDENED];
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) sums[v] = panel->offset[v];
    if (remaining >= ONNC_INT8_PANEL && pairs == USUAL_PAIRS) {
      taps_add_usual(sums, weights, origin, taps, is_signed);
    } else if (remaining >= ONNC_INT8_PANEL) {
      taps_add_up(sums, pairs, weights, origin, taps, ONNC_INT8_PANEL, is_signed);
    } else {
      taps_add_up(sums, pairs, weights, origin, taps, remaining, is_signed);
    }
    onnc_store_sums(panel, panel->data + pixel * panel->row_bytes, pixel, sums, kind);
    weights += pairs * ONNC_WIDENED;
    origin += ONNC_INT8_PANEL;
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

ONNC_INLINE void taps_line(const taps_job *job, int32_t index, const bool is_signed,
                           const onnc_store_kind kind) {
  const onnc_geometry *g = &job->layer->geometry;
  const onnc_line line = onnc_line_at(g, index);
  const int32_t width = g->output[ONNC_WIDTH];
  const int32_t rows = (line.depth.end - line.depth.begin) * (line.height.end - line.height.begin);
  ONNC_ROLLED for (int32_t column = 0; column < width; column++) {
    const onnc_taps across = onnc_taps_at(g, ONNC_WIDTH, column);
    const intptr_t origin = (intptr_t)job->layer->source.data +
                            (line.offset + across.origin * g->input_stride[ONNC_WIDTH]);
    const bool whole = rows * (across.end - across.begin) == job->taps;
    if (!whole) taps_at_edge(job, origin, line, across);
    taps_pixel(job, origin, whole ? job->inner_taps : job->edge_taps, index * width + column,
               is_signed, kind);
  }
}

#define TAPS_LINE(name, is_signed, kind)                                                           \
  ONNC_INTERNAL void name(const taps_job *job, int32_t i) { taps_line(job, i, is_signed, kind); }
#define TAPS_LINES(name, kind)                                                                     \
  TAPS_LINE(onnc_depthwise_int8_to_##name, true, kind)                                             \
  TAPS_LINE(onnc_depthwise_uint8_to_##name, false, kind)
ONNC_FOR_EACH_STORE(TAPS_LINES)

static void taps_prepare(const taps_job *job, const onnc_int8_depthwise_args *args) {
  const onnc_layer *layer = job->layer;
  const onnc_geometry *g = &layer->geometry;
  ONNC_ROLLED for (int32_t tap = 0; tap < job->taps; tap++) {
    const int32_t row = tap / g->kernel[ONNC_WIDTH];
    job->inner_taps[tap] = row / g->kernel[ONNC_HEIGHT] * onnc_tap_stride(g, ONNC_DEPTH) +
                           row % g->kernel[ONNC_HEIGHT] * onnc_tap_stride(g, ONNC_HEIGHT) +
                           tap % g->kernel[ONNC_WIDTH] * onnc_tap_stride(g, ONNC_WIDTH);
  }
  /* An odd tap's partner has weights of 0, so it need only be somewhere that may be read. */
  job->inner_taps[job->taps] = 0;
  onnc_fill_u8(job->padding, (uint8_t)*layer->source.zero_point, layer->groups);

  const onnc_vi16 zero = onnc_splat_i16(onnc_unsigned_zero_point(&layer->source));
  const onnc_vi16 *weights = layer->weights;
  ONNC_ROLLED for (int32_t channel = 0; channel < layer->groups; channel += ONNC_INT8_PANEL) {
    onnc_panel_epilogue *panel = job->panels + channel / ONNC_INT8_PANEL;
    onnc_prepare_panel(panel, &args->output, &layer->epilogue, &(onnc_index){.column = channel},
                       layer->groups - channel);
    ONNC_ROLLED for (int32_t i = 0; i < job->pairs * ONNC_WIDENED; i++) {
      panel->offset[i % ONNC_WIDENED] -= onnc_dot(zero, *weights++);
    }
  }
}

ONNC_INTERNAL void onnc_int8_depthwise(const onnc_int8_depthwise_args *args,
                                       const onnc_task *task) {
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t panels = onnc_ceil_div(layer->groups, ONNC_INT8_PANEL);
  taps_job job = {.layer = layer, .panels = task->scratch};
  job.taps = onnc_tap_count(g);
  job.pairs = onnc_ceil_div(job.taps, 2);
  job.padding = (uint8_t *)(job.panels + panels);
  job.inner_taps = (intptr_t *)(job.padding + panels * ONNC_INT8_PANEL);
  job.edge_taps = job.inner_taps + job.taps + 1;
  taps_prepare(&job, args);
  const onnc_range range = onnc_range_of(task, onnc_line_count(g));
  for (int32_t line = range.begin; line < range.end; line++) {
    args->compute(&job, line);
    if (!layer->epilogue.activation) continue;
    const onnc_index first = {.row = line * g->output[ONNC_WIDTH]};
    onnc_activate(onnc_results_at(&args->output, &layer->epilogue, first), g->output[ONNC_WIDTH],
                  layer->groups);
  }
}
