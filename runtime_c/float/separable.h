/* A depthwise convolution with the pointwise one before it, after it, or both, a band of rows at a
   time. The wide tensors between them never leave the cache. */
#pragma once

#include "float/depthwise.h"

/* A product with a row for each pixel. It is absent if it has no `weights`, which are in panels. */
typedef struct {
  const float *weights;
  onnc_epilogue epilogue;
  int32_t channels; /* On the side away from the depthwise layer. */
} onnc_pointwise;

/* `expansion` reads `source`, in place of the depthwise layer's own. The last layer writes
   `output`. */
typedef struct {
  onnc_depthwise_args depthwise;
  onnc_matrices output, source;
  onnc_pointwise expansion, projection;
} onnc_separable_args;
ONNC_INTERNAL void onnc_separable(const onnc_separable_args *args, const onnc_task *task);
