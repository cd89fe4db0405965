/* Any float convolution, as a product with the patches of `mc` pixels at a time. */
#pragma once

#include "geometry.h"

/* Each group's weights are the panels of a (tap, input) x output matrix. */
typedef struct {
  onnc_matrices output;
  onnc_layer layer;
  int32_t mc;
} onnc_conv_args;
ONNC_INTERNAL void onnc_conv(const onnc_conv_args *args, const onnc_task *task);
