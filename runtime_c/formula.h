/* A generated function that a kernel applies to a block while that is in the cache. */
#pragma once

#include "onnc.h"

/* Where an operand has its value for the block's first, and its strides in elements. */
typedef struct {
  const void *data;
  int32_t line_stride, stride;
} onnc_operand;

/* Replaces each of `lines` x `length` values by a formula of it and the operands. */
typedef void onnc_formula(float *values, int32_t lines, int32_t line_stride, int32_t length,
                          const onnc_operand *operands);
