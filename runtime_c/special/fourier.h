/* The discrete Fourier transform. All arrays are dense. */
#pragma once

#include "onnc.h"

/* Transforms rows of complex numbers. `roots` holds the powers of the `length`-th root of unity
   whose sign gives the direction. Scratch holds one row. */
typedef struct {
  double *output;
  const double *source, *roots;
  int32_t rows, length;
  bool settles_phases; /* For a source of real values that were float32. */
} onnc_fourier_args;
ONNC_INTERNAL void onnc_fourier(const onnc_fourier_args *args, const onnc_task *task);
