/* The probabilities of a support vector classifier. All arrays are dense. */
#pragma once

#include "onnc.h"

/* The probability of each class, from the chance that the first of each pair beats the second.
   Pairs go (0, 1), (0, 2), ..., (1, 2), ... Its scratch holds classes * (classes + 1) doubles. */
typedef struct {
  double *output;        /* [samples, classes] */
  const double *chances; /* [samples, pairs] */
  int32_t samples, classes;
} onnc_couple_args;

ONNC_INTERNAL void onnc_couple(const onnc_couple_args *args, const onnc_task *task);
