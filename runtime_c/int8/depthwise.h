/* 8-bit convolution with one channel a group. */
#pragma once

#include "geometry.h"

struct onnc_int8_depthwise_job;
typedef void onnc_int8_depthwise_line(const struct onnc_int8_depthwise_job *job, int32_t line);
#define ONNC_DECLARE_LINES(name, kind)                                                             \
  ONNC_INTERNAL onnc_int8_depthwise_line onnc_depthwise_int8_to_##name,                            \
      onnc_depthwise_uint8_to_##name;
ONNC_FOR_EACH_STORE(ONNC_DECLARE_LINES)

/* The weights are wide panels of a tap x group matrix. The output and the epilogue's operands have
   a column for each group. */
typedef struct {
  onnc_matrices output;
  onnc_layer layer;
  onnc_int8_depthwise_line *compute;
} onnc_int8_depthwise_args;
ONNC_INTERNAL void onnc_int8_depthwise(const onnc_int8_depthwise_args *args, const onnc_task *task);
