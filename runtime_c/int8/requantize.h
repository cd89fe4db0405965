/* From bytes to bytes of another scale: one input, or the sum of two. */
#pragma once

#include "epilogue.h"

typedef struct {
  const void *data; /* The second may be NULL. */
  int32_t row_stride, zero_point;
  bool is_signed;
  float scale;
} onnc_addend;

/* Each addend is scaled in float32. Their sum is divided by `divisor`, and goes through the last
   stage of the `epilogue`. An addend may be the output itself. */
typedef struct {
  onnc_matrices output;
  onnc_addend first, second;
  int32_t rows, columns;
  float divisor;
  onnc_epilogue epilogue;
} onnc_requantize_args;
ONNC_INTERNAL void onnc_requantize(const onnc_requantize_args *args, const onnc_task *task);
