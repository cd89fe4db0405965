/* Products of so few rows that packing `b` would take longer than they do. */
#pragma once

#include "epilogue.h"

/* output = epilogue(a @ b). The rows of `a` are dense, and so are those of `b`, or its columns. */
typedef struct {
  onnc_matrices output, a, b;
  int32_t batch[2], m, n, k;
  onnc_epilogue epilogue;
} onnc_gemv_args;
ONNC_INTERNAL void onnc_gemv(const onnc_gemv_args *args, const onnc_task *task);
