/* Kernels that each serve one or two operators. All arrays are dense. */
#ifndef ONNC_SPECIAL_KERNELS_H
#define ONNC_SPECIAL_KERNELS_H

#include "onnc.h"

/* Transforms rows of complex numbers. `roots` holds the powers of the `length`-th root of unity
   whose sign gives the direction. Scratch holds one row. */
typedef struct {
  double *output;
  const double *source, *roots;
  int32_t rows, length;
} onnc_fourier_args;
ONNC_INTERNAL void onnc_fourier(const onnc_fourier_args *args, const onnc_task *task);

/* Scratch holds one matrix. */
typedef struct {
  double *output;
  const double *matrices;
  int32_t count, order;
} onnc_determinant_args;
ONNC_INTERNAL void onnc_determinant(const onnc_determinant_args *args, const onnc_task *task);

/* Boxes of (left, top, right, bottom) in channels-last images, each to be cut into bins. */
typedef struct {
  const float *pixels, *boxes;
  const int64_t *images;
  int32_t batch, size[2], channels, count, bins[2];
} onnc_regions;

/* The image that a box lies in; NULL, after a fault, if there is none. */
ONNC_INLINE const float *onnc_image_of(const onnc_regions *regions, int32_t box) {
  const int64_t image = regions->images[box];
  if (image >= 0 && image < regions->batch)
    return regions->pixels + image * regions->size[0] * regions->size[1] * regions->channels;
  onnc_fault(ONNC_INDEX_OUT_OF_RANGE);
  return NULL;
}

/* With `samples` of 0, a bin is sampled about once for each pixel that it covers. */
typedef struct {
  float *output;
  onnc_regions regions;
  int32_t samples;
  bool greatest, may_be_tiny;
} onnc_roi_align_args;
ONNC_INTERNAL void onnc_roi_align(const onnc_roi_align_args *args, const onnc_task *task);

typedef struct {
  float *output;
  onnc_regions regions;
} onnc_roi_pool_args;
ONNC_INTERNAL void onnc_roi_pool(const onnc_roi_pool_args *args, const onnc_task *task);

#endif
