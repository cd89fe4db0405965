/* Float convolution in two dimensions, with one channel a group or one vector of them. */
#pragma once

#include "geometry.h"

/* The inner loop is an argument, so that a module holds only those it uses. */
struct onnc_depthwise_row;
typedef void onnc_depthwise_loop(const struct onnc_depthwise_row *row);
ONNC_INTERNAL onnc_depthwise_loop onnc_depthwise_any, onnc_depthwise_long,
    onnc_depthwise_grouped_by_1, onnc_depthwise_grouped_by_2, onnc_depthwise_3_by_1,
    onnc_depthwise_3_by_2, onnc_depthwise_5_by_1, onnc_depthwise_5_by_2, onnc_depthwise_7_by_1;

/* With one channel a group, the weights are the panels of a tap x group matrix; otherwise they are
   as for onnc_conv. The source's channels come in runs of `run_length`, `channel_stride` apart,
   and the runs lie the source's `group_stride` apart. All channels of `band_rows` rows are done
   before the next rows. */
typedef struct {
  onnc_matrices output;
  onnc_layer layer;
  onnc_depthwise_loop *compute;
  int32_t band_rows, ring_lines, line_pixels, run_length, channel_stride;
} onnc_depthwise_args;
ONNC_INTERNAL void onnc_depthwise(const onnc_depthwise_args *args, const onnc_task *task);

/* Puts some channels of the first `pixels` of an input row ONNC_DEPTHWISE_CHANNELS apart. */
typedef void onnc_depthwise_fill(const onnc_depthwise_args *args, float *line, int32_t image,
                                 int32_t y, int32_t pixels, onnc_range channels);
ONNC_INTERNAL onnc_depthwise_fill onnc_depthwise_copy;

/* Takes the dense results for some pixels, which count on through all images. */
typedef void onnc_depthwise_drain(const onnc_depthwise_args *args, const float *band,
                                  onnc_range pixels);

/* The convolution between two other steps. Without a `drain`, results go to `output`. */
ONNC_INTERNAL void onnc_depthwise_between(const onnc_depthwise_args *args,
                                          const onnc_matrices *output, const onnc_task *task,
                                          onnc_depthwise_fill *fill, onnc_depthwise_drain *drain);
