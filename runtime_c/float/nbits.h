/* Floats times weights of 4 or 8 bits, by integer dot products.

   Each block of 32 activations is rounded to integers with a scale of its own, and its sum with
   the weights is exact. A block that holds a NaN or an infinity makes its row of results NaN. */
#pragma once

#include "float/codes.h"

enum { ONNC_NBITS_BLOCK = 32 };

/* The bits of a weight, and of an activation with its sign. */
typedef enum { ONNC_W4A8, ONNC_W4A16, ONNC_W8A16 } onnc_nbits_format;

/* The `terms` are pairs of int16 or fours of int8, in the order in which a product takes the
   codes out of their words. */
typedef struct {
  float scale;
  int32_t sum, terms[ONNC_NBITS_BLOCK / 2];
} onnc_activation_block;

typedef struct {
  void *output; /* The blocks of each row. */
  const float *a;
  int32_t a_stride, m, k;
  onnc_nbits_format format;
} onnc_quantize_blocks_args;
ONNC_INTERNAL void onnc_quantize_blocks(const onnc_quantize_blocks_args *args,
                                        const onnc_task *task);

/* output = epilogue(a @ b). `k` and the blocks of `b` are multiples of 32. */
typedef struct {
  onnc_matrices output;
  const void *a;
  onnc_packed_weights b;
  int32_t m, n, k;
  onnc_nbits_format format;
  onnc_epilogue epilogue;
} onnc_nbits_matmul_args;
ONNC_INTERNAL void onnc_nbits_matmul(const onnc_nbits_matmul_args *args, const onnc_task *task);
