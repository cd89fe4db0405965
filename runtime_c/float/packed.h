/* Floats times weights that stay in 4, 8 or 16 bits, in float arithmetic. */
#pragma once

#include "float/codes.h"

/* What a code stands for. */
typedef enum {
  ONNC_UINT4_CODES,    /* (code - zero point) * scale */
  ONNC_UINT8_CODES,    /* The same. */
  ONNC_LEVEL_CODES,    /* levels[code] * scale, in 4 bits */
  ONNC_FLOAT16_CODES,  /* A finite float16, times 2^-112 * factor. */
  ONNC_BFLOAT16_CODES, /* Itself. */
} onnc_code_type;
#define ONNC_FOR_EACH_CODE(X)                                                                      \
  X(uint4, ONNC_UINT4_CODES)                                                                       \
  X(uint8, ONNC_UINT8_CODES)                                                                       \
  X(levels, ONNC_LEVEL_CODES) X(float16, ONNC_FLOAT16_CODES) X(bfloat16, ONNC_BFLOAT16_CODES)

/* Each type has two inner loops, and a call names those that it needs. */
typedef void onnc_packed_loop(const onnc_packed_weights *b, const float *a, int32_t k,
                              const int32_t *columns, onnc_vf32 *results);
#define ONNC_DECLARE_LOOPS(name, type)                                                             \
  ONNC_INTERNAL onnc_packed_loop onnc_row_by_##name, onnc_unpack_##name;
ONNC_FOR_EACH_CODE(ONNC_DECLARE_LOOPS)

/* output = epilogue(a @ b), `nc` columns at a time. With more than `cached_rows`, `wide_nc` saves
   passes over `a`. */
typedef struct {
  onnc_matrices output;
  const float *a;
  onnc_packed_weights b;
  onnc_packed_loop *row, *unpack;
  int32_t a_stride, m, n, k, nc, wide_nc, cached_rows;
  onnc_epilogue epilogue;
} onnc_packed_matmul_args;
ONNC_INTERNAL void onnc_packed_matmul(const onnc_packed_matmul_args *args, const onnc_task *task);
