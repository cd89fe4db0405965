/* Attention for few queries, and the online softmax that the kernel for many shares with it.

   Each query keeps its greatest score so far, the sum of exp(score - peak), and the values summed
   with those weights. A block of keys that raises the peak scales both sums down first. Keys and
   values are read where they lie, and a query's result depends on no other query. */
#pragma once

#include "float/attention.h"

enum {
  MEMBER = ONNC_ATTENTION_MEMBER,
  ROW = ONNC_ATTENTION_ROW,
  /* A block of many rows is transposed: each line of it has room for this many queries. */
  LINE = ONNC_ATTENTION_QUERIES,
  BLOCK_KEYS = ONNC_ATTENTION_KEYS,
  FEW_ROWS = ONNC_ATTENTION_FEW_ROWS,
};

/* Where peaks start. From -infinity, a masked score would give NaN rather than 0. */
#define LOWEST_PEAK (-__FLT_MAX__)
/* Below this, exp gives 0. */
#define VANISHING (-88.0f)

typedef struct {
  int32_t along[ONNC_ATTENTION_AXES];
} query_index;

__attribute__((unused)) static void *attention_element(const onnc_attention_array *array,
                                                       const query_index *at, int32_t key) {
  ptrdiff_t offset = (ptrdiff_t)key * array->key_stride;
  ONNC_UNROLLED for (int axis = 0; axis < ONNC_ATTENTION_AXES; axis++) {
    offset += (ptrdiff_t)at->along[axis] * array->strides[axis];
  }
  return (char *)array->data + offset * array->element_bytes;
}

ONNC_INLINE int32_t whole_vectors(int32_t floats) {
  return onnc_ceil_div(floats, ONNC_LANES) * ONNC_LANES;
}

/* e^x = 2^n 2^r for x <= 0, with |r| <= 1/2. Beyond the rounding of x log2(e), which is as large
   as that of x itself, the error is within 2e-7. */
ONNC_INLINE onnc_vf32 exp_of_negative(onnc_vf32 x) {
  x = onnc_at_least(x * onnc_constant(1.44269504f), onnc_constant(-127));
  /* This leaves the exponent field of 2^n in the low bits. */
  const onnc_vf32 rounder = onnc_constant(ONNC_ROUNDER + 127);
  const onnc_vf32 shifted = x + rounder, r = x - (shifted - rounder);
  const onnc_vf32 series =
      ONNC_POLYNOMIAL(r, 0.0013264727f, 0.009671513f, 0.055507336f, 0.24022242f, 0.693147f, 1);
  return series * (onnc_vf32)((onnc_vu32)shifted << 23);
}

/* Turns `count` vectors of scores, `stride` apart, into weights. Returns their sum. */
ONNC_INLINE onnc_vf32 weigh(float *scores, int32_t count, const int stride, onnc_vf32 peak) {
  onnc_vf32 total = {0};
  ONNC_ROLLED for (; count > 0; count--, scores += stride) {
    const onnc_vf32 weights = exp_of_negative(onnc_load(scores) - peak);
    onnc_store(scores, weights);
    total += weights;
  }
  return total;
}

ONNC_INLINE bool is_finite(float x) { return __builtin_fabsf(x) < __builtin_inff(); }

/* What turns a query's weights into probabilities. NaN if all its scores were -infinity. */
ONNC_INLINE float normalizer(const onnc_attention_args *args, const query_index *at, float peak,
                             float total) {
  if (total == 0) return __builtin_nanf("");
  if (!args->sinks.data) return 1 / total;
  const float excess = *(float *)attention_element(&args->sinks, at, 0) - peak;
  const float lesser = exp_of_negative(onnc_splat(-__builtin_fabsf(excess)))[0];
  return excess > 0 ? lesser / (total * lesser + 1) : 1 / (total + lesser);
}

ONNC_INLINE bool is_muted(const onnc_attention_args *args, const query_index *at) {
  return args->muted.data && *(bool *)attention_element(&args->muted, at, 0);
}

/* Applies the formula to the products of `rows` queries, in `LINE`s, or else to those of one. */
__attribute__((unused)) static void apply_formula(const onnc_attention_args *args,
                                                  const query_index *at, float *scores,
                                                  onnc_range keys, int32_t rows) {
  if (!args->along_keys) return;
  onnc_operand operands[ONNC_ATTENTION_OPERANDS];
  ONNC_ROLLED for (int i = 0; i < ONNC_ATTENTION_OPERANDS && args->operands[i].data; i++) {
    const onnc_attention_array *array = &args->operands[i];
    operands[i] = (onnc_operand){attention_element(array, at, keys.begin), array->key_stride,
                                 rows ? array->strides[ROW] : array->key_stride};
  }
  if (rows) {
    args->along_rows(scores, keys.end - keys.begin, LINE, rows, operands);
  } else {
    args->along_keys(scores, 1, 0, keys.end - keys.begin, operands);
  }
}

ONNC_INLINE onnc_range block_of_keys(const onnc_attention_args *args, int32_t first, int32_t max) {
  return (onnc_range){first, first + onnc_min(args->keys - first, max)};
}

/* Up to FEW_ROWS queries that share their keys and values, in one pass over those. */
ONNC_INTERNAL void onnc_attend_few(const onnc_attention_args *args, const query_index *at,
                                   int32_t rows, float *scratch);
