/* Pooling over regions of interest. All arrays are dense. */
#pragma once

#include "onnc.h"

/* Boxes of (left, top, right, bottom) in channels-last images, each to be cut into bins. */
typedef struct {
  const float *pixels, *boxes;
  const int64_t *images;
  int32_t batch, size[2], channels, count, bins[2];
} onnc_regions;

/* Samples each bin of each box on a regular grid, between pixels.
   With `samples` of 0, a bin is sampled about once for each pixel that it covers. */
typedef struct {
  float *output;
  onnc_regions regions;
  int32_t samples;
  bool greatest, may_be_tiny;
} onnc_roi_align_args;
ONNC_INTERNAL void onnc_roi_align(const onnc_roi_align_args *args, const onnc_task *task);

/* The greatest pixel in each bin of each box, with the corners rounded to whole pixels. */
typedef struct {
  float *output;
  onnc_regions regions;
} onnc_roi_pool_args;
ONNC_INTERNAL void onnc_roi_pool(const onnc_roi_pool_args *args, const onnc_task *task);
