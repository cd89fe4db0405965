/* Attention with an online softmax, which holds one block of scores at a time. */
#pragma once

#include "formula.h"
#include "vector.h"

/* A query has an index along each of these axes. Keys and values are the same along the last two:
   the heads of a group, and the rows of a head. */
enum { ONNC_ATTENTION_MEMBER = 4, ONNC_ATTENTION_ROW, ONNC_ATTENTION_AXES };
enum { ONNC_ATTENTION_OPERANDS = 8 };

/* Strides count elements. `data` is NULL for what is absent. */
typedef struct {
  void *data;
  int32_t element_bytes, strides[ONNC_ATTENTION_AXES], key_stride;
} onnc_attention_array;

/* The `Attention` of onnc_wasm/ir/primitives.py. Each query, key, value and output is dense. */
typedef struct {
  onnc_attention_array output, query, key, value, sinks, muted;
  int32_t extents[ONNC_ATTENTION_AXES], keys, key_width, value_width;
  float scale;
  bool zeroes_nan;
  /* What becomes of a product before the softmax: one formula, with either innermost loop. */
  onnc_formula *along_rows, *along_keys;
  onnc_attention_array operands[ONNC_ATTENTION_OPERANDS];
  bool is_monotonic; /* The formula never falls as the product rises. */
} onnc_attention_args;

ONNC_INTERNAL void onnc_attention(const onnc_attention_args *args, const onnc_task *task);
