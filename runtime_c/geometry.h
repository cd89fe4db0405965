/* How a window slides over channels-last images. */
#ifndef ONNC_GEOMETRY_H
#define ONNC_GEOMETRY_H

#include "onnc.h"

enum { ONNC_DEPTH, ONNC_HEIGHT, ONNC_WIDTH, ONNC_SPACE };

/* Output `o` sees the inputs `o*stride - pad + k*dilation`. Steps are the input's, in elements. */
typedef struct {
  int32_t batch, input[ONNC_SPACE], output[ONNC_SPACE];
  int32_t kernel[ONNC_SPACE], stride[ONNC_SPACE], dilation[ONNC_SPACE], pad[ONNC_SPACE];
  int32_t image_step, step[ONNC_SPACE];
} onnc_geometry;

/* The taps `begin..end` of a window fall inside the input, and tap 0 falls at `origin`. */
typedef struct {
  int32_t origin, begin, end;
} onnc_taps;

ONNC_INLINE onnc_taps onnc_taps_at(const onnc_geometry *g, int axis, int32_t place) {
  const int32_t origin = place * g->stride[axis] - g->pad[axis];
  const int32_t kernel = g->kernel[axis], dilation = g->dilation[axis];
  int32_t begin = 0, end = kernel;
  /* Left to itself, clang turns this short search into hundreds of vector instructions. */
#pragma clang loop vectorize(disable) unroll(disable)
  while (begin < end && origin + begin * dilation < 0) begin++;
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
  const int32_t offset = image * g->image_step + depth.origin * g->step[ONNC_DEPTH] +
                         height.origin * g->step[ONNC_HEIGHT];
  return (onnc_line){offset, depth, height};
}

/* The step from one tap to the next. */
ONNC_INLINE int32_t onnc_tap_step(const onnc_geometry *g, int axis) {
  return g->dilation[axis] * g->step[axis];
}

#endif
