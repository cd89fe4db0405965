/* How a window slides over channels-last images, for convolution and pooling of any type. */
#pragma once

#include "epilogue.h"

enum { ONNC_DEPTH, ONNC_HEIGHT, ONNC_WIDTH, ONNC_SPACE };

/* Output `o` sees the inputs `o*stride - pad + k*dilation`. The last row is the input's layout in
   memory, in elements. */
typedef struct {
  int32_t batch, input[ONNC_SPACE], output[ONNC_SPACE];
  int32_t kernel[ONNC_SPACE], stride[ONNC_SPACE], dilation[ONNC_SPACE], pad[ONNC_SPACE];
  int32_t image_stride, input_stride[ONNC_SPACE];
} onnc_geometry;

typedef struct {
  const void *data;
  int32_t group_stride;
  /* For 8-bit values. */
  const int32_t *zero_point;
  bool is_signed;
} onnc_source;

ONNC_INLINE int32_t onnc_unsigned_zero_point(const onnc_source *source) {
  return *source->zero_point + onnc_sign_flip(source->is_signed);
}

/* A convolution of `groups` times `inputs` channels into as many times `outputs`. */
typedef struct {
  onnc_source source;
  const void *weights;
  onnc_geometry geometry;
  int32_t groups, inputs, outputs;
  onnc_epilogue epilogue;
} onnc_layer;

ONNC_INLINE int32_t onnc_tap_count(const onnc_geometry *g) {
  return g->kernel[ONNC_DEPTH] * g->kernel[ONNC_HEIGHT] * g->kernel[ONNC_WIDTH];
}

/* The distance in memory from one tap to the next. */
ONNC_INLINE int32_t onnc_tap_stride(const onnc_geometry *g, int axis) {
  return g->dilation[axis] * g->input_stride[axis];
}

/* The taps `begin..end` of a window fall inside the input, and tap 0 falls at `origin`. */
typedef struct {
  int32_t origin, begin, end;
} onnc_taps;

ONNC_INLINE onnc_taps onnc_taps_at(const onnc_geometry *g, int axis, int32_t output) {
  const int32_t origin = output * g->stride[axis] - g->pad[axis];
  const int32_t kernel = g->kernel[axis], dilation = g->dilation[axis];
  int32_t begin = 0, end = kernel;
  /* Left to itself, clang turns this short search into hundreds of vector instructions. */
  ONNC_ROLLED while (begin < end && origin + begin * dilation < 0) begin++;
  while (begin < end && origin + (end - 1) * dilation >= g->input[axis]) end--;
  return (onnc_taps){origin, begin, end};
}

ONNC_INLINE bool onnc_is_inside(onnc_taps taps, int32_t tap) {
  return tap >= taps.begin && tap < taps.end;
}

/* A line is one row of one output image: all that differs between its pixels is their column. */
typedef struct {
  int32_t offset; /* Of column 0 under tap 0, which may lie outside the input. */
  onnc_taps depth, height;
} onnc_line;

ONNC_INLINE int32_t onnc_line_count(const onnc_geometry *g) {
  return g->batch * g->output[ONNC_DEPTH] * g->output[ONNC_HEIGHT];
}

ONNC_INLINE onnc_line onnc_line_at(const onnc_geometry *g, int32_t line) {
  const int32_t plane = line / g->output[ONNC_HEIGHT], image = plane / g->output[ONNC_DEPTH];
  const onnc_taps depth = onnc_taps_at(g, ONNC_DEPTH, plane % g->output[ONNC_DEPTH]);
  const onnc_taps height = onnc_taps_at(g, ONNC_HEIGHT, line % g->output[ONNC_HEIGHT]);
  const int32_t offset = image * g->image_stride + depth.origin * g->input_stride[ONNC_DEPTH] +
                         height.origin * g->input_stride[ONNC_HEIGHT];
  return (onnc_line){offset, depth, height};
}

/* The part of a window that lies inside the input. */
typedef struct {
  int32_t count[ONNC_SPACE], stride[ONNC_SPACE];
  int32_t line_offset;
} onnc_window;

ONNC_INLINE onnc_window onnc_window_on(const onnc_geometry *g, int32_t index) {
  const onnc_line line = onnc_line_at(g, index);
  return (onnc_window){
      .count = {line.depth.end - line.depth.begin, line.height.end - line.height.begin},
      .stride = {onnc_tap_stride(g, 0), onnc_tap_stride(g, 1), onnc_tap_stride(g, 2)},
      .line_offset = line.offset + line.depth.begin * onnc_tap_stride(g, ONNC_DEPTH) +
                     line.height.begin * onnc_tap_stride(g, ONNC_HEIGHT),
  };
}

/* Moves a window along its line, and returns the offset of its first tap. */
ONNC_INLINE int32_t onnc_window_move(onnc_window *window, const onnc_geometry *g, int32_t column) {
  const onnc_taps taps = onnc_taps_at(g, ONNC_WIDTH, column);
  window->count[ONNC_WIDTH] = taps.end - taps.begin;
  return window->line_offset + taps.origin * g->input_stride[ONNC_WIDTH] +
         taps.begin * window->stride[ONNC_WIDTH];
}

ONNC_INLINE int32_t onnc_window_size(const onnc_window *window) {
  return window->count[0] * window->count[1] * window->count[2];
}

typedef enum { ONNC_POOL_MAX, ONNC_POOL_SUM, ONNC_POOL_AVERAGE } onnc_pool_kind;

typedef struct {
  onnc_source source;
  onnc_geometry geometry;
  int32_t channels;
  onnc_pool_kind kind;
} onnc_pooling;
