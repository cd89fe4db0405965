/* Convolution as a product: the patches under a few output pixels become rows in scratch. */
#include "float/gemm.h"

/* Copies `count` runs of `length` floats. A first layer's runs are so short that a loop over each
   would cost as much as the arithmetic on it. */
ONNC_NOINLINE void conv_copy_runs(float *to, int32_t to_step, const float *from, int32_t from_step,
                                  int32_t length, int32_t count) {
  enum { VECTORS = 3, LONG_RUN = 64 };
  if (length < ONNC_LANES || length >= LONG_RUN) {
    ONNC_ROLLED for (; count > 0; count--, to += to_step, from += from_step)
        onnc_copy(to, from, length);
    return;
  }
  ONNC_ROLLED for (int32_t done = 0; done < length; done += VECTORS * ONNC_LANES) {
    int32_t offsets[VECTORS];
    ONNC_UNROLLED for (int v = 0; v < VECTORS; v++) {
      offsets[v] = onnc_min(done + v * ONNC_LANES, length - ONNC_LANES);
    }
    ONNC_ROLLED for (int32_t run = 0; run < count; run++) {
      ONNC_UNROLLED for (int v = 0; v < VECTORS; v++) {
        onnc_store(to + run * to_step + offsets[v], onnc_load(from + run * from_step + offsets[v]));
      }
    }
  }
}

/* One row of the kernel's taps, for a window that the image's edge cuts. */
static void conv_gather_edge(const onnc_layer *layer, float *to, const float *row, int32_t column) {
  const onnc_geometry *g = &layer->geometry;
  const onnc_taps taps = onnc_taps_at(g, ONNC_WIDTH, column);
  const int32_t inputs = layer->inputs, step = onnc_tap_step(g, ONNC_WIDTH);
  const float *first = row + (taps.origin * g->step[ONNC_WIDTH] + taps.begin * step);
  onnc_clear(to, g->kernel[ONNC_WIDTH] * inputs);
  conv_copy_runs(to + taps.begin * inputs, inputs, first, step, inputs, taps.end - taps.begin);
}

/* The columns, among `columns`, whose windows lie wholly inside the image's width. */
static onnc_range conv_interior(const onnc_geometry *g, onnc_range columns) {
  const int32_t stride = g->stride[ONNC_WIDTH], pad = g->pad[ONNC_WIDTH];
  const int32_t reach = (g->kernel[ONNC_WIDTH] - 1) * g->dilation[ONNC_WIDTH];
  const int32_t begin = onnc_min(onnc_max(onnc_ceil_div(pad, stride), columns.begin), columns.end);
  const int32_t end = onnc_ceil_div(g->input[ONNC_WIDTH] + pad - reach, stride);
  return (onnc_range){begin, onnc_min(onnc_max(end, begin), columns.end)};
}

/* The same row of taps for several pixels of one line. Their patches lie `depth` apart. */
static void conv_gather_row(const onnc_layer *layer, float *to, int32_t depth, const float *row,
                            onnc_range columns) {
  const onnc_geometry *g = &layer->geometry;
  const onnc_range interior = conv_interior(g, columns);
  const int32_t taps = g->kernel[ONNC_WIDTH], tap_step = onnc_tap_step(g, ONNC_WIDTH);
  const int32_t together = tap_step == layer->inputs ? taps : 1;
  const int32_t origin = interior.begin * g->stride[ONNC_WIDTH] - g->pad[ONNC_WIDTH];
  for (int32_t tap = 0; tap < taps; tap += together) {
    conv_copy_runs(to + (interior.begin - columns.begin) * depth + tap * layer->inputs, depth,
                   row + (origin * g->step[ONNC_WIDTH] + tap * tap_step),
                   g->stride[ONNC_WIDTH] * g->step[ONNC_WIDTH], together * layer->inputs,
                   interior.end - interior.begin);
  }
  for (int32_t column = columns.begin; column < interior.begin; column++) {
    conv_gather_edge(layer, to + (column - columns.begin) * depth, row, column);
  }
  for (int32_t column = interior.end; column < columns.end; column++) {
    conv_gather_edge(layer, to + (column - columns.begin) * depth, row, column);
  }
}

static void conv_gather(const onnc_layer *layer, float *to, int32_t depth, const float *source,
                        onnc_range pixels) {
  const onnc_geometry *g = &layer->geometry;
  const int32_t width = g->output[ONNC_WIDTH], run = g->kernel[ONNC_WIDTH] * layer->inputs;
  for (int32_t pixel = pixels.begin, count; pixel < pixels.end; pixel += count) {
    const onnc_line line = onnc_line_at(g, pixel / width);
    const int32_t column = pixel % width;
    count = onnc_min(width - column, pixels.end - pixel);
    float *patch = to + (pixel - pixels.begin) * depth;
    for (int32_t z = 0; z < g->kernel[ONNC_DEPTH]; z++) {
      for (int32_t y = 0; y < g->kernel[ONNC_HEIGHT]; y++, patch += run) {
        if (onnc_is_inside(line.depth, z) && onnc_is_inside(line.height, y)) {
          const int32_t offset =
              line.offset + z * onnc_tap_step(g, ONNC_DEPTH) + y * onnc_tap_step(g, ONNC_HEIGHT);
          conv_gather_row(layer, patch, depth, source + offset,
                          (onnc_range){column, column + count});
        } else {
          for (int32_t i = 0; i < count; i++) onnc_clear(patch + i * depth, run);
        }
      }
    }
  }
}

ONNC_INTERNAL void onnc_conv(const onnc_conv_args *args, const onnc_task *task) {
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t depth = g->kernel[0] * g->kernel[1] * g->kernel[2] * layer->inputs;
  const int32_t pixels = onnc_line_count(g) * g->output[ONNC_WIDTH];
  const onnc_portion mine = onnc_portion_of(task, layer->groups, pixels, layer->outputs);
  for (int32_t group = mine.products.begin; group < mine.products.end; group++) {
    const onnc_product whole = {
        .left = task->scratch,
        .right = layer->weights + group * onnc_strip_floats(depth, layer->outputs),
        .bias = onnc_pixel(&layer->bias, 0, group),
        .residual = onnc_pixel(&layer->residual, 0, group),
        .output = onnc_pixel(&args->output, 0, group),
        .residual_row = layer->residual.pixel,
        .output_row = args->output.pixel,
        .depth = depth,
        .finish = layer->finish,
    };
    for (onnc_range rows = mine.rows; rows.begin < mine.rows.end; rows.begin = rows.end) {
      rows.end = rows.begin + onnc_even_block(mine.rows.end - rows.begin, args->staged_rows);
      conv_gather(layer, task->scratch, depth, layer->source + group * layer->source_group, rows);
      onnc_product part = onnc_part_of(whole, rows, mine.columns);
      part.left_row = depth;
      onnc_gemm(&part);
    }
  }
}
