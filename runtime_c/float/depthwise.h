/* Float convolution in two dimensions, with one channel a group or one vector of them. */
#pragma once

#include "geometry.h"

/* The inner loop is an argument, so that a module holds only those it uses. */
struct onnc_depthwise_row;
typedef void onnc_depthwise_loop(const struct onnc_depthwise_row *row);
ONNC_INTERNAL onnc_depthwise_loop onnc_depthwise_any, onnc_depthwise_grouped_by_1,
    onnc_depthwise_grouped_by_2, onnc_depthwise_3_by_1, onnc_depthwise_3_by_2,
    onnc_depthwise_5_by_1, onnc_depthwise_5_by_2, onnc_depthwise_7_by_1;

/* With one channel a group, the weights are the panels of a tap x group matrix; otherwise they are
   as for onnc_conv. The source's channels come in runs of `run_length`, `channel_stride` apart,
   and the runs lie the source's `group_stride` apart. */
typedef struct {
  onnc_matrices output;
  onnc_layer layer;
  onnc_depthwise_loop *compute;
  int32_t band_rows, run_length, channel_stride;
} onnc_depthwise_args;
ONNC_INTERNAL void onnc_depthwise(const onnc_depthwise_args *args, const onnc_task *task);
