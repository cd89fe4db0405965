/* Determinants of dense matrices. */
#pragma once

#include "onnc.h"

/* Scratch holds one matrix. */
typedef struct {
  double *output;
  const double *matrices;
  int32_t count, order;
} onnc_determinant_args;
ONNC_INTERNAL void onnc_determinant(const onnc_determinant_args *args, const onnc_task *task);
