/* Convolution as a product: the patches under a few output pixels become rows in scratch. */
#include "float/gemm.h"

/* One row of the kernel's taps, for a window that the image's edge cuts or whose taps lie apart. */
static void conv_gather_taps(const onnc_layer *layer, float *to, const float *row, onnc_taps taps) {
  const onnc_geometry *g = &layer->geometry;
  const int32_t inputs = layer->inputs, step = onnc_tap_step(g, ONNC_WIDTH);
  onnc_clear(to, taps.begin * inputs);
  for (int32_t tap = taps.begin; tap < taps.end; tap++) {
    onnc_copy(to + tap * inputs, row + (taps.origin * g->step[ONNC_WIDTH] + tap * step), inputs);
  }
  onnc_clear(to + taps.end * inputs, (g->kernel[ONNC_WIDTH] - taps.end) * inputs);
}

/* The same row of taps for several pixels of one line. Their patches lie `depth` apart. */
static void conv_gather_row(const onnc_layer *layer, float *to, int32_t depth, const float *row,
                            onnc_range columns) {
  const onnc_geometry *g = &layer->geometry;
  const int32_t run = g->kernel[ONNC_WIDTH] * layer->inputs, step = g->step[ONNC_WIDTH];
  const int32_t stride = g->stride[ONNC_WIDTH];
  const int32_t last_origin = g->input[ONNC_WIDTH] - g->kernel[ONNC_WIDTH];
  const bool joined = g->kernel[ONNC_WIDTH] == 1 || onnc_tap_step(g, ONNC_WIDTH) == layer->inputs;
  const bool plain = joined && g->dilation[ONNC_WIDTH] == 1;
  int32_t origin = columns.begin * stride - g->pad[ONNC_WIDTH];
  for (int32_t column = columns.begin; column < columns.end; column++, origin += stride) {
    if (plain && origin >= 0 && origin <= last_origin) {
      onnc_copy(to, row + origin * step, run);
    } else {
      conv_gather_taps(layer, to, row, onnc_taps_at(g, ONNC_WIDTH, column));
    }
    to += depth;
  }
}

ONNC_INLINE bool conv_is_inside(onnc_taps taps, int32_t tap) {
  return tap >= taps.begin && tap < taps.end;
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
        if (conv_is_inside(line.depth, z) && conv_is_inside(line.height, y)) {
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

ONNC_INTERNAL void onnc_conv(const onnc_conv_args *args, const onnc_share *share) {
  const onnc_layer *layer = &args->layer;
  const onnc_geometry *g = &layer->geometry;
  const int32_t depth = g->kernel[0] * g->kernel[1] * g->kernel[2] * layer->inputs;
  const int32_t pixels = onnc_line_count(g) * g->output[ONNC_WIDTH];
  const onnc_portion mine = onnc_portion_of(share, layer->groups, pixels, layer->outputs);
  for (int32_t group = mine.products.begin; group < mine.products.end; group++) {
    const onnc_product whole = {
        .left = share->scratch,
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
      conv_gather(layer, share->scratch, depth, layer->source + group * layer->source_group, rows);
      onnc_product part = onnc_part_of(whole, rows, mine.columns);
      part.left_row = depth;
      onnc_gemm(&part);
    }
  }
}
