/* Convolution as a product: the patches under a few output pixels become the rows of a matrix. */
#pragma once

#include "geometry.h"

/* Copies `count` runs of `length` values, which `to_stride` and `from_stride` values separate. */
typedef void onnc_copy_runs(const onnc_layer *layer, void *to, int32_t to_stride, const void *from,
                            int32_t from_stride, int32_t length, int32_t count);

/* What differs between the types. This is all inlined, so that the fields are constants. */
typedef struct {
  onnc_copy_runs *copy;
  void (*clear)(void *to, int32_t count);
  int to_bytes, from_bytes;
} onnc_patch_format;

/* The columns, among `columns`, whose windows lie wholly inside the image's width. */
ONNC_INLINE onnc_range onnc_interior(const onnc_geometry *g, onnc_range columns) {
  const int32_t stride = g->stride[ONNC_WIDTH], pad = g->pad[ONNC_WIDTH];
  const int32_t reach = (g->kernel[ONNC_WIDTH] - 1) * g->dilation[ONNC_WIDTH];
  const int32_t begin = onnc_min(onnc_max(onnc_ceil_div(pad, stride), columns.begin), columns.end);
  const int32_t end = onnc_ceil_div(g->input[ONNC_WIDTH] + pad - reach, stride);
  return (onnc_range){begin, onnc_min(onnc_max(end, begin), columns.end)};
}

/* The same row of the kernel's taps for several pixels of one line, whose patches lie `k` apart. */
ONNC_INLINE void onnc_im2col_row(const onnc_patch_format format, const onnc_layer *layer, char *to,
                                 int32_t k, const char *row, onnc_range columns,
                                 onnc_range interior) {
  const onnc_geometry *g = &layer->geometry;
  const int32_t inputs = layer->inputs, taps = g->kernel[ONNC_WIDTH];
  const int32_t pixel_stride = g->input_stride[ONNC_WIDTH];
  const int32_t tap_stride = onnc_tap_stride(g, ONNC_WIDTH);
  const int32_t adjacent = tap_stride == inputs ? taps : 1;
  const int32_t origin = interior.begin * g->stride[ONNC_WIDTH] - g->pad[ONNC_WIDTH];
  for (int32_t tap = 0; tap < taps; tap += adjacent) {
    format.copy(layer, to + ((interior.begin - columns.begin) * k + tap * inputs) * format.to_bytes,
                k, row + (ptrdiff_t)(origin * pixel_stride + tap * tap_stride) * format.from_bytes,
                g->stride[ONNC_WIDTH] * pixel_stride, adjacent * inputs,
                interior.end - interior.begin);
  }
  /* The windows that the image's edges cut. */
  for (int32_t column = columns.begin;; column++) {
    if (column == interior.begin) column = interior.end;
    if (column == columns.end) return;
    const onnc_taps inside = onnc_taps_at(g, ONNC_WIDTH, column);
    const ptrdiff_t first = inside.origin * pixel_stride + inside.begin * tap_stride;
    char *patch = to + (column - columns.begin) * k * format.to_bytes;
    format.clear(patch, taps * inputs);
    const int32_t count = inside.end - inside.begin, joined = adjacent > 1 ? count : 1;
    format.copy(layer, patch + inside.begin * inputs * format.to_bytes, inputs,
                row + first * format.from_bytes, tap_stride, joined * inputs,
                adjacent > 1 ? 1 : count);
  }
}

/* Writes a row of `k` values for each of a group's `pixels`, with 0 for padding. */
ONNC_INLINE void onnc_im2col(const onnc_patch_format format, const onnc_layer *layer, void *to,
                             int32_t k, int32_t group, onnc_range pixels) {
  const onnc_geometry *g = &layer->geometry;
  const int32_t width = g->output[ONNC_WIDTH], run = g->kernel[ONNC_WIDTH] * layer->inputs;
  for (int32_t pixel = pixels.begin, count; pixel < pixels.end; pixel += count) {
    const onnc_line line = onnc_line_at(g, pixel / width);
    count = onnc_min(width - pixel % width, pixels.end - pixel);
    const onnc_range columns = {pixel % width, pixel % width + count};
    const onnc_range interior = onnc_interior(g, columns);
    char *patch = (char *)to + (pixel - pixels.begin) * k * format.to_bytes;
    for (int32_t z = 0; z < g->kernel[ONNC_DEPTH]; z++) {
      for (int32_t y = 0; y < g->kernel[ONNC_HEIGHT]; y++, patch += run * format.to_bytes) {
        if (onnc_is_inside(line.depth, z) && onnc_is_inside(line.height, y)) {
          const ptrdiff_t offset = group * layer->source.group_stride + line.offset +
                                   z * onnc_tap_stride(g, ONNC_DEPTH) +
                                   y * onnc_tap_stride(g, ONNC_HEIGHT);
          const char *row = (const char *)layer->source.data + offset * format.from_bytes;
          onnc_im2col_row(format, layer, patch, k, row, columns, interior);
        } else {
          for (int32_t i = 0; i < count; i++) format.clear(patch + i * k * format.to_bytes, run);
        }
      }
    }
  }
}
