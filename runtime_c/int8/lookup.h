/* Any function from bytes to bytes, such as a quantised SiLU, as a table of its 256 values. */
#pragma once

#include "onnc.h"

/* The output may be the source itself. */
typedef struct {
  void *output;
  const void *source, *table;
  int32_t rows, columns, output_stride, source_stride;
} onnc_lookup_args;
ONNC_INTERNAL void onnc_lookup(const onnc_lookup_args *args, const onnc_task *task);
