/* 8-bit pooling. */
#pragma once

#include "geometry.h"

/* The greatest values are stored as they are. Sums are requantised, with one scale for all
   channels. For an average, that is divided by the count of inputs that the window sees. */
typedef struct {
  onnc_matrices output;
  onnc_pooling pooling;
  onnc_epilogue epilogue;
} onnc_int8_pool_args;
ONNC_INTERNAL void onnc_int8_pool(const onnc_int8_pool_args *args, const onnc_task *task);
