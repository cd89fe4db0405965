/* Elementary functions of float32, for a block of values in place.

   Each step of such a function waits for the one before. In a loop of its own, the processor can
   have several values under way at once; inside a longer formula it cannot. The bounds are relative
   errors against float64, which tests/kernels/test_elementary.py checks. NaN gives NaN. */
#pragma once

#include "vector.h"

/* The most values in a block. Its array has room for one more vector, of any width. */
enum { ONNC_BLOCK = 256, ONNC_BLOCK_ROOM = ONNC_BLOCK + ONNC_CACHE_LINE / sizeof(float) };

typedef void onnc_elementary(float *x, int32_t count);
ONNC_INTERNAL onnc_elementary onnc_exp;           /* Within 2e-7; a result below 2e-38 is 0. */
ONNC_INTERNAL onnc_elementary onnc_expm1;         /* e^x - 1, within 3e-7. */
ONNC_INTERNAL onnc_elementary onnc_log;           /* Within 3e-7. */
ONNC_INTERNAL onnc_elementary onnc_sigmoid;       /* Within 3e-7; a result below 2e-38 may be 0. */
ONNC_INTERNAL onnc_elementary onnc_tanh;          /* Within 5e-7. */
ONNC_INTERNAL onnc_elementary onnc_erf;           /* Within 6e-7. */
ONNC_INTERNAL onnc_elementary onnc_sin, onnc_cos; /* Within 3e-7, however large the angle. */

/* x sigmoid(x), within 3e-7; a result below 2e-36 may be 0. */
ONNC_INTERNAL onnc_elementary onnc_silu;
/* x (1 + erf(x / sqrt 2)) / 2, within 4e-7 of x. */
ONNC_INTERNAL onnc_elementary onnc_gelu;

/* The same for a block of a matrix, with no room beyond it. */
typedef void onnc_gate(float *x, int32_t rows, int32_t row_stride, int32_t columns);
ONNC_INTERNAL onnc_gate onnc_silu_rows, onnc_gelu_rows;
