/* Each query keeps its greatest score so far, the sum of exp(score - peak), and the values summed
   with those weights. A block of keys that raises the peak scales both sums down first.

   Keys and values are read where they lie. With many rows, each lane of a vector is a query: both
   products then take keys and values one float at a time, and the softmax never crosses lanes.
   With few, lanes run along the width. A query's result depends on no other query. */
#include "float/attention.h"
#include "elementary.h"
#include "partition.h"

enum {
  MEMBER = ONNC_ATTENTION_MEMBER,
  ROW = ONNC_ATTENTION_ROW,
  /* A block of many rows is transposed: each line of it has room for this many queries. */
  LINE = ONNC_ATTENTION_QUERIES,
  BLOCK_KEYS = ONNC_ATTENTION_KEYS,
  MANY_LINES = ONNC_GEMM_MR,
  MANY_VECTORS = ONNC_GEMM_NR / ONNC_LANES,
  MANY_ROWS = LINE / ONNC_GEMM_NR * ONNC_GEMM_NR,
  FEW_ROWS = ONNC_ATTENTION_FEW_ROWS,
  FEW_SUMS = 8,
  TERM_UNROLL = 4,
};

/* Where peaks start. From -infinity, a masked score would give NaN rather than 0. */
#define LOWEST_PEAK (-__FLT_MAX__)
/* Below this, exp gives 0. */
#define VANISHING (-86.9f)

typedef struct {
  int32_t along[ONNC_ATTENTION_AXES];
} query_index;

static void *attention_element(const onnc_attention_array *array, const query_index *at,
                               int32_t key) {
  ptrdiff_t offset = (ptrdiff_t)key * array->key_stride;
  ONNC_UNROLLED for (int axis = 0; axis < ONNC_ATTENTION_AXES; axis++) {
    offset += (ptrdiff_t)at->along[axis] * array->strides[axis];
  }
  return (char *)array->data + offset * array->element_bytes;
}

ONNC_INLINE int32_t whole_vectors(int32_t floats) {
  return onnc_ceil_div(floats, ONNC_LANES) * ONNC_LANES;
}

/* elementary.h's exp_f32 for x <= 0, which needs no clamp, with the target's multiply-add. */
ONNC_INLINE onnc_vf32 exp_of_negative(onnc_vf32 x) {
  const onnc_vf32 rounder = onnc_splat(12582912.0f + 127), one = onnc_splat(1);
  const onnc_vf32 shifted = onnc_madd(x, onnc_splat(1.44269504f), rounder), n = shifted - rounder;
  const onnc_vf32 r =
      onnc_madd(n, onnc_splat(-ONNC_LN2_LOW), onnc_madd(n, onnc_splat(-ONNC_LN2_HIGH), x));
  onnc_vf32 series = onnc_madd(onnc_splat(0.00138145604f), r, onnc_splat(0.00836873613f));
  series = onnc_madd(series, r, onnc_splat(0.041668389f));
  series = onnc_madd(series, r, onnc_splat(0.166665211f));
  series = onnc_madd(series, r, onnc_splat(0.49999994f));
  series = onnc_madd(onnc_madd(series, r, one), r, one);
  const onnc_vf32 power = (onnc_vf32)((onnc_vu32)shifted << 23);
  return (onnc_vf32)((onnc_vi32)(series * power) & ~(x < onnc_splat(VANISHING)));
}

/* The greatest magnitude among `lines` x `length` floats, or NaN. Their bits order like ints. */
static float magnitude(const float *x, int32_t lines, int32_t stride, int32_t length) {
  onnc_vi32 greatest = {0};
  ONNC_ROLLED for (int32_t line = 0; line < lines; line++) {
    const float *from = x + line * stride;
    int32_t i = 0;
    ONNC_ROLLED for (; i + 2 * ONNC_LANES <= length; i += 2 * ONNC_LANES) {
      const onnc_vi32 a = (onnc_vi32)onnc_load(from + i) & INT32_MAX;
      const onnc_vi32 b = (onnc_vi32)onnc_load(from + i + ONNC_LANES) & INT32_MAX;
      greatest = ONNC_LANE_MAX(greatest, ONNC_LANE_MAX(a, b));
    }
    ONNC_ROLLED for (; i < length; i += ONNC_LANES) {
      const onnc_vi32 a = (onnc_vi32)onnc_load_partial(from + i, length - i) & INT32_MAX;
      greatest = ONNC_LANE_MAX(greatest, a);
    }
  }
  int32_t bits = 0;
  ONNC_UNROLLED for (int lane = 0; lane < ONNC_LANES; lane++) bits = onnc_max(bits, greatest[lane]);
  return ONNC_BIT_CAST(float, bits);
}

ONNC_INLINE bool is_finite(float x) { return __builtin_fabsf(x) < __builtin_inff(); }

/* What turns a query's weights into probabilities. NaN if all its scores were -infinity. */
ONNC_INLINE float normalizer(const onnc_attention_args *args, const query_index *at, float peak,
                             float total) {
  if (total == 0) return __builtin_nanf("");
  if (args->sinks.data) total += exp_f32(*(float *)attention_element(&args->sinks, at, 0) - peak);
  return 1 / total;
}

ONNC_INLINE bool is_muted(const onnc_attention_args *args, const query_index *at) {
  return args->muted.data && *(bool *)attention_element(&args->muted, at, 0);
}

/* Applies the formula to the products of `rows` queries, in `LINE`s, or else to those of one. */
static void apply_formula(const onnc_attention_args *args, const query_index *at, float *scores,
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

/* ---- Few rows ---- */

/* Each matrix has a row for each query, of whole vectors. */
typedef struct {
  const onnc_attention_args *args;
  float *queries, *scores, *sums;
  int32_t query_stride, sum_stride;
} few_block;

/* The products of `mr` queries with `count` keys, a vector of keys at a time. */
ONNC_INLINE void few_products(const few_block *block, int32_t row, const float *keys, int32_t count,
                              const int mr) {
  const int32_t width = block->args->key_width, stride = block->args->key.key_stride;
  ONNC_ROLLED for (int32_t first = 0; first < count; first += ONNC_LANES) {
    onnc_vf32 sums[2][ONNC_LANES] = {0};
    const float *q[2], *k[ONNC_LANES];
    ONNC_UNROLLED for (int r = 0; r < mr; r++) q[r] =
        block->queries + (row + r) * block->query_stride;
    ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) {
      k[j] = keys + onnc_min(first + j, count - 1) * stride;
    }
    int32_t i = 0;
    ONNC_ROLLED for (; i + ONNC_LANES <= width; i += ONNC_LANES) {
      onnc_vf32 x[2];
      ONNC_UNROLLED for (int r = 0; r < mr; r++) x[r] = onnc_load(q[r] + i);
      ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) {
        const onnc_vf32 key = onnc_load(k[j] + i);
        ONNC_UNROLLED for (int r = 0; r < mr; r++) sums[r][j] = onnc_madd(x[r], key, sums[r][j]);
      }
    }
    ONNC_UNROLLED for (int r = 0; r < mr; r++) {
      onnc_transpose(sums[r]);
      ONNC_UNROLLED for (int j = 1; j < ONNC_LANES; j++) sums[r][0] += sums[r][j];
    }
    ONNC_ROLLED for (; i < width; i++) {
      onnc_vf32 column;
      ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) column[j] = k[j][i];
      ONNC_UNROLLED for (int r = 0; r < mr; r++) sums[r][0] += q[r][i] * column;
    }
    ONNC_UNROLLED for (int r = 0; r < mr; r++) {
      onnc_store(block->scores + (row + r) * BLOCK_KEYS + first, sums[r][0]);
    }
  }
}

/* Adds `count` weighted values to `mr` x `vectors` sums. Only a lone vector may lack `lanes`. */
ONNC_INLINE void few_tile(const few_block *block, int32_t row, int32_t column, const float *value,
                          int32_t count, const int mr, const int vectors, int32_t lanes) {
  const int32_t stride = block->args->value.key_stride;
  const float *weights = block->scores + row * BLOCK_KEYS;
  float *to = block->sums + row * block->sum_stride + column;
  onnc_vf32 sums[2][FEW_SUMS];
  ONNC_UNROLLED for (int r = 0; r < mr; r++) {
    ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
      sums[r][v] = onnc_load(to + r * block->sum_stride + v * ONNC_LANES);
    }
  }
  ONNC_ROLLED for (int32_t key = 0; key < count; key++) {
    const float *from = value + key * stride + column, *weight = weights + key;
    ONNC_OPAQUE(from);
    ONNC_OPAQUE(weight);
    ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
      const onnc_vf32 x = onnc_load_partial(from + v * ONNC_LANES, lanes);
      ONNC_UNROLLED for (int r = 0; r < mr; r++) {
        sums[r][v] = onnc_madd(onnc_splat(weight[r * BLOCK_KEYS]), x, sums[r][v]);
      }
    }
  }
  ONNC_UNROLLED for (int r = 0; r < mr; r++) {
    ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
      onnc_store(to + r * block->sum_stride + v * ONNC_LANES, sums[r][v]);
    }
  }
}

ONNC_INLINE void few_tiles(const few_block *block, int32_t row, const float *values, int32_t count,
                           const int mr) {
  const int32_t width = block->args->value_width, widest = FEW_SUMS / mr * ONNC_LANES;
  int32_t column = 0;
  ONNC_ROLLED for (; column + widest <= width; column += widest) {
    few_tile(block, row, column, values, count, mr, FEW_SUMS / mr, ONNC_LANES);
  }
  ONNC_ROLLED for (; column < width; column += ONNC_LANES) {
    few_tile(block, row, column, values, count, mr, 1, width - column);
  }
}

ONNC_NOINLINE void few_score(const few_block *block, const query_index *at, int32_t rows,
                             onnc_range keys) {
  const float *first = attention_element(&block->args->key, at, keys.begin);
  const int32_t count = keys.end - keys.begin;
  onnc_fetch(first, count, block->args->key.key_stride, block->args->key_width);
  int32_t row = 0;
  ONNC_ROLLED for (; row + 2 <= rows; row += 2) few_products(block, row, first, count, 2);
  if (row < rows) few_products(block, row, first, count, 1);
  ONNC_ROLLED for (row = 0; row < rows; row++) {
    float *scores = block->scores + row * BLOCK_KEYS;
    apply_formula(block->args, &at[row], scores, keys, 0);
    ONNC_ROLLED for (int32_t i = count; i % ONNC_LANES; i++) scores[i] = -__builtin_inff();
  }
}

ONNC_NOINLINE void few_mix(const few_block *block, const query_index *at, int32_t rows,
                           onnc_range keys) {
  const float *first = attention_element(&block->args->value, at, keys.begin);
  const int32_t count = keys.end - keys.begin;
  onnc_fetch(first, count, block->args->value.key_stride, block->args->value_width);
  int32_t row = 0;
  ONNC_ROLLED for (; row + 2 <= rows; row += 2) few_tiles(block, row, first, count, 2);
  if (row < rows) few_tiles(block, row, first, count, 1);
}

ONNC_INLINE void scale_floats(float *to, const float *from, int32_t count, float factor) {
  ONNC_ROLLED for (int32_t i = 0; i < count; i += ONNC_LANES) {
    onnc_store_partial(to + i, onnc_load_partial(from + i, count - i) * factor, count - i);
  }
}

/* Turns a row's scores into weights, and brings its `peak`, `total` and sums up to date. */
ONNC_NOINLINE void few_weigh(const few_block *block, int32_t row, int32_t count, float *peak,
                             float *total) {
  float *scores = block->scores + row * BLOCK_KEYS, *sums = block->sums + row * block->sum_stride;
  onnc_vf32 peaks = onnc_splat(*peak), totals = {0};
  ONNC_ROLLED for (int32_t i = 0; i < count; i += ONNC_LANES) {
    peaks = onnc_at_least(peaks, onnc_load(scores + i));
  }
  float top = *peak;
  ONNC_UNROLLED for (int lane = 0; lane < ONNC_LANES; lane++) {
    if (peaks[lane] > top) top = peaks[lane];
  }
  if (top > *peak) {
    const float decay = exp_of_negative(onnc_splat(*peak - top))[0];
    scale_floats(sums, sums, block->sum_stride, decay);
    *total *= decay;
    *peak = top;
  }
  ONNC_ROLLED for (int32_t i = 0; i < count; i += ONNC_LANES) {
    const onnc_vf32 weights = exp_of_negative(onnc_load(scores + i) - top);
    onnc_store(scores + i, weights);
    totals += weights;
  }
  ONNC_UNROLLED for (int lane = 1; lane < ONNC_LANES; lane++) totals[0] += totals[lane];
  *total += totals[0];
}

ONNC_INLINE onnc_range block_of_keys(const onnc_attention_args *args, int32_t first) {
  return (onnc_range){first, first + onnc_min(args->keys - first, BLOCK_KEYS)};
}

/* Sums a row's values again with their final probabilities, as separate steps would. Only that
   tells NaN from infinity, and either from a sum that overflowed before it was normalised. */
static void mix_probabilities(few_block block, int32_t row, const query_index *at, float peak,
                              float factor) {
  const onnc_attention_args *args = block.args;
  const bool are_zeros = is_muted(args, at) || (args->zeroes_nan && factor != factor);
  block.queries += row * block.query_stride;
  block.sums += row * block.sum_stride;
  onnc_clear(block.sums, block.sum_stride);
  if (are_zeros) onnc_clear(block.scores, BLOCK_KEYS);
  for (onnc_range keys = {0, 0}; keys.end < args->keys;) {
    keys = block_of_keys(args, keys.end);
    if (!are_zeros) {
      few_score(&block, at, 1, keys);
      few_weigh(&block, 0, keys.end - keys.begin, &peak, &(float){0});
      scale_floats(block.scores, block.scores, keys.end - keys.begin, factor);
    }
    few_mix(&block, at, 1, keys);
  }
  onnc_copy(attention_element(&args->output, at, 0), block.sums, args->value_width);
}

/* Queries that share their keys and values, in one pass over those. */
ONNC_NOINLINE void attend_few(const onnc_attention_args *args, const query_index *at, int32_t rows,
                              float *scratch) {
  few_block block = {args, .scores = scratch, .query_stride = whole_vectors(args->key_width),
                     .sum_stride = whole_vectors(args->value_width)};
  block.queries = block.scores + FEW_ROWS * BLOCK_KEYS;
  block.sums = block.queries + FEW_ROWS * block.query_stride;
  float peaks[FEW_ROWS], totals[FEW_ROWS];
  onnc_clear(block.sums, rows * block.sum_stride);
  ONNC_ROLLED for (int32_t row = 0; row < rows; row++) {
    const float *query = attention_element(&args->query, &at[row], 0);
    scale_floats(block.queries + row * block.query_stride, query, args->key_width, args->scale);
    peaks[row] = LOWEST_PEAK;
    totals[row] = 0;
  }
  for (onnc_range keys = {0, 0}; keys.end < args->keys;) {
    keys = block_of_keys(args, keys.end);
    few_score(&block, at, rows, keys);
    ONNC_ROLLED for (int32_t row = 0; row < rows; row++) {
      few_weigh(&block, row, keys.end - keys.begin, &peaks[row], &totals[row]);
    }
    few_mix(&block, at, rows, keys);
  }
  ONNC_ROLLED for (int32_t row = 0; row < rows; row++) {
    const float factor = normalizer(args, &at[row], peaks[row], totals[row]);
    float *output = attention_element(&args->output, &at[row], 0);
    scale_floats(output, block.sums + row * block.sum_stride, args->value_width, factor);
    if (is_muted(args, &at[row]) || !is_finite(magnitude(output, 1, 0, args->value_width))) {
      mix_probabilities(block, row, &at[row], peaks[row], factor);
    }
  }
}

/* ---- Many rows ---- */

/* c = a @ b, or with `decay`, c = c * decay + a @ b. All but `a` are in lines of `vectors`.
   For the scores `a` is keys. For the sums it is values, transposed: `stride` is between terms. */
typedef struct {
  const float *b, *decay;
  int32_t stride, terms, vectors;
} many_product;

/* The micro-kernel of gemm.c, for these layouts. */
ONNC_INLINE void many_tile(const many_product *product, const float *first, float *c,
                           int32_t column, const int mr, const int vectors, const bool mixes) {
  const bool splatted = ONNC_GEMM_SPLATS_A;
  const int pointers = splatted || mixes ? 1 : mr;
  const int32_t stride = product->stride;
  const float *a[MANY_LINES], *b = product->b + column;
  onnc_vf32 sums[MANY_LINES][MANY_VECTORS];
  c += column;
  ONNC_OPAQUE(c);
  ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
    ONNC_UNROLLED for (int r = 0; r < mr; r++) {
      sums[r][v] = mixes ? onnc_load(c + r * LINE + v * ONNC_LANES) *
                               onnc_load(product->decay + column + v * ONNC_LANES)
                         : onnc_splat(0);
    }
  }
  ONNC_UNROLLED for (int r = 0; r < pointers; r++) a[r] = first + r * stride;

  ONNC_ROLLED for (int32_t remaining = product->terms;; remaining -= TERM_UNROLL) {
    ONNC_UNROLLED for (int r = 0; r < pointers; r++) ONNC_OPAQUE(a[r]);
    ONNC_OPAQUE(b);
    ONNC_UNROLLED for (int k = 0; k < TERM_UNROLL; k++) {
      onnc_vf32 line[MANY_VECTORS];
      ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
        line[v] = onnc_load(b + k * LINE + v * ONNC_LANES);
      }
      ONNC_UNROLLED for (int r = 0; r < mr; r++) {
        const onnc_vf32 x = splatted ? onnc_load(a[0] + (k * mr + r) * ONNC_LANES)
                                     : onnc_splat(mixes ? a[0][r] : a[r][k]);
        ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
          sums[r][v] = onnc_madd(x, line[v], sums[r][v]);
        }
      }
      if (remaining == k + 1) goto summed;
      if (mixes && !splatted) {
        a[0] += stride;
        ONNC_OPAQUE(a[0]);
      }
    }
    ONNC_UNROLLED for (int r = 0; r < pointers; r++) {
      a[r] += splatted ? TERM_UNROLL * mr * ONNC_LANES : mixes ? 0 : TERM_UNROLL;
    }
    b += TERM_UNROLL * LINE;
  }

summed:
  ONNC_UNROLLED for (int r = 0; r < mr; r++) {
    ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
      onnc_store(c + r * LINE + v * ONNC_LANES, sums[r][v]);
    }
  }
}

/* Tiles of `mr` lines, across all the queries. `spare` has room for their part of `a`, splatted. */
ONNC_INLINE void many_tiles(const many_product *product, const float *a, float *c, float *spare,
                            const int mr, const bool mixes) {
  if (ONNC_GEMM_SPLATS_A) {
    ONNC_ROLLED for (int32_t k = 0; k < product->terms; k++) {
      ONNC_UNROLLED for (int r = 0; r < mr; r++) {
        const float x = mixes ? a[k * product->stride + r] : a[r * product->stride + k];
        onnc_store(spare + (k * mr + r) * ONNC_LANES, onnc_splat(x));
      }
    }
    a = spare;
  }
  int32_t v = 0;
  ONNC_ROLLED for (; v + MANY_VECTORS <= product->vectors; v += MANY_VECTORS) {
    many_tile(product, a, c, v * ONNC_LANES, mr, MANY_VECTORS, mixes);
  }
  ONNC_ROLLED for (; v < product->vectors; v++)
      many_tile(product, a, c, v * ONNC_LANES, mr, 1, mixes);
}

/* A function for each height, since V8 optimises a function only between calls of it. */
typedef void many_function(const many_product *product, const float *a, float *c, float *spare);
#define MANY_HEIGHTS(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
#define MANY_DEFINE(mr)                                                                            \
  __attribute__((unused)) static void many_##mr(const many_product *product, const float *a,       \
                                                float *c, float *spare) {                          \
    if (mr <= MANY_LINES && product->decay) many_tiles(product, a, c, spare, mr, true);            \
    if (mr <= MANY_LINES && !product->decay) many_tiles(product, a, c, spare, mr, false);          \
  }
#define MANY_ENTRY(mr) mr <= MANY_LINES ? many_##mr : NULL,
MANY_HEIGHTS(MANY_DEFINE)
static many_function *const many_functions[] = {MANY_HEIGHTS(MANY_ENTRY)};

ONNC_NOINLINE void many_multiply(const many_product *product, const float *a, float *c,
                                 int32_t lines, float *spare) {
  ONNC_ROLLED for (int32_t line = 0, mr; line < lines; line += mr) {
    const int32_t remaining = lines - line;
    mr = remaining > (MANY_LINES - 1) * MANY_LINES ? MANY_LINES
                                                   : onnc_even_block(remaining, MANY_LINES);
    const float *first = a + line * (product->decay ? 1 : product->stride);
    many_functions[mr - 1](product, first, c + line * LINE, spare);
  }
}

/* `queries` and `sums` have a line for each place along the width, `scores` one for each key. */
typedef struct {
  const onnc_attention_args *args;
  query_index at;
  int32_t rows;
  float *queries, *scores, *sums;
  float peaks[LINE], totals[LINE], decay[LINE];
  float query_bound; /* No query's magnitudes add up to more. Negative until it is needed. */
} many_block;

/* Lanes beyond the last row repeat that row. */
ONNC_NOINLINE void many_load(many_block *block) {
  const onnc_attention_args *args = block->args;
  const float *first = attention_element(&args->query, &block->at, 0);
  const int32_t width = args->key_width, stride = args->query.strides[ROW];
  ONNC_ROLLED for (int32_t row = 0; row < block->rows; row += ONNC_LANES) {
    ONNC_ROLLED for (int32_t i = 0; i < width; i += ONNC_LANES) {
      onnc_vf32 square[ONNC_LANES];
      ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) {
        const float *query = first + onnc_min(row + j, block->rows - 1) * stride;
        square[j] = onnc_load_partial(query + i, width - i) * args->scale;
      }
      onnc_transpose(square);
      ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) {
        onnc_store(block->queries + (i + j) * LINE + row, square[j]);
      }
    }
    onnc_store(block->peaks + row, onnc_splat(LOWEST_PEAK));
    onnc_store(block->totals + row, onnc_splat(0));
  }
  onnc_clear(block->sums, whole_vectors(args->value_width) * LINE);
}

/* Turns scores into weights, and finds by how much the sums so far must decay. */
ONNC_NOINLINE void many_weigh(many_block *block, int32_t count) {
  ONNC_ROLLED for (int32_t row = 0; row < block->rows; row += ONNC_LANES) {
    float *scores = block->scores + row;
    const onnc_vf32 before = onnc_load(block->peaks + row);
    onnc_vf32 peak = before, other = before, total = {0};
    ONNC_ROLLED for (int32_t low = 0, high = count - 1; low <= high; low++, high--) {
      peak = onnc_at_least(peak, onnc_load(scores + low * LINE));
      other = onnc_at_least(other, onnc_load(scores + high * LINE));
    }
    peak = onnc_at_least(peak, other);
    ONNC_ROLLED for (int32_t key = 0; key < count; key++) {
      const onnc_vf32 weight = exp_of_negative(onnc_load(scores + key * LINE) - peak);
      onnc_store(scores + key * LINE, weight);
      total += weight;
    }
    const onnc_vf32 decay = exp_of_negative(before - peak);
    onnc_store(block->peaks + row, peak);
    onnc_store(block->decay + row, decay);
    onnc_store(block->totals + row, onnc_load(block->totals + row) * decay + total);
  }
}

/* Whether these keys would all get a weight of 0, if each of their products were `product`. */
ONNC_NOINLINE bool many_vanish(many_block *block, onnc_range keys, float product) {
  const int32_t count = keys.end - keys.begin, rows = block->rows;
  ONNC_ROLLED for (int32_t row = 0; row < rows; row += ONNC_LANES) {
    onnc_vf32 start = onnc_splat(product);
    ONNC_UNROLLED for (int lane = 1; lane < ONNC_LANES; lane++) {
      if (row + lane >= rows) start[lane] = -__builtin_inff();
    }
    ONNC_ROLLED for (int32_t key = 0; key < count; key++) {
      onnc_store(block->scores + key * LINE + row, start);
    }
  }
  apply_formula(block->args, &block->at, block->scores, keys, rows);
  onnc_vi32 vanish = onnc_splat_i32(-1);
  ONNC_ROLLED for (int32_t row = 0; row < rows; row += ONNC_LANES) {
    const onnc_vf32 peak = onnc_load(block->peaks + row);
    ONNC_ROLLED for (int32_t key = 0; key < count; key++) {
      vanish &= onnc_load(block->scores + key * LINE + row) - peak < onnc_splat(VANISHING);
    }
  }
  ONNC_UNROLLED for (int lane = 1; lane < ONNC_LANES; lane++) vanish[0] &= vanish[lane];
  return vanish[0];
}

/* Skipping keys changes no bit if even the greatest product that they could give gets no weight,
   and their values are finite. So it does not matter how a model spells its mask. */
static bool many_can_skip(many_block *block, onnc_range keys) {
  const onnc_attention_args *args = block->args;
  const onnc_range first = {keys.begin, keys.begin + 1};
  if (!args->is_monotonic || !many_vanish(block, first, 0)) return false;
  const int32_t count = keys.end - keys.begin, width = args->key_width;
  if (block->query_bound < 0) {
    block->query_bound = width * magnitude(block->queries, width, LINE, block->rows);
  }
  const float *key = attention_element(&args->key, &block->at, keys.begin);
  const float *value = attention_element(&args->value, &block->at, keys.begin);
  /* Twice the exact bound leaves room for rounding. */
  const float bound = 2 * block->query_bound * magnitude(key, count, args->key.key_stride, width);
  return is_finite(bound) &&
         is_finite(magnitude(value, count, args->value.key_stride, args->value_width)) &&
         many_vanish(block, keys, bound);
}

/* Writes the rows out, and leaves any that is not plainly finite to `attend_few`. */
ONNC_NOINLINE void many_store(many_block *block, float *spare) {
  const onnc_attention_args *args = block->args;
  float *first = attention_element(&args->output, &block->at, 0);
  const int32_t width = args->value_width, stride = args->output.strides[ROW];
  ONNC_ROLLED for (int32_t row = 0; row < block->rows; row += ONNC_LANES) {
    const int32_t rows = onnc_min(block->rows - row, ONNC_LANES);
    float factors[ONNC_LANES] = {0}, doubts[ONNC_LANES];
    query_index at = block->at;
    ONNC_ROLLED for (int32_t j = 0; j < rows; j++) {
      at.along[ROW] = block->at.along[ROW] + row + j;
      factors[j] = is_muted(args, &at)
                       ? __builtin_nanf("")
                       : normalizer(args, &at, block->peaks[row + j], block->totals[row + j]);
    }
    onnc_vf32 doubt = {0}; /* Stays 0 while all is finite. */
    ONNC_ROLLED for (int32_t i = 0; i < width; i += ONNC_LANES) {
      onnc_vf32 square[ONNC_LANES];
      ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) {
        square[j] = onnc_load(block->sums + (i + j) * LINE + row) * onnc_load(factors);
        doubt += square[j] - square[j];
      }
      onnc_transpose(square);
      ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) {
        if (j < rows) onnc_store_partial(first + (row + j) * stride + i, square[j], width - i);
      }
    }
    onnc_store(doubts, doubt);
    ONNC_ROLLED for (int32_t j = 0; j < rows; j++) {
      at.along[ROW] = block->at.along[ROW] + row + j;
      if (doubts[j] != 0) attend_few(args, &at, 1, spare);
    }
  }
}

/* `rows` queries of one head, from `at` on. */
ONNC_NOINLINE void attend_many(const onnc_attention_args *args, const query_index *at, int32_t rows,
                               float *scratch) {
  many_block block = {args, *at, rows, .scores = scratch, .query_bound = -1};
  block.queries = block.scores + BLOCK_KEYS * LINE;
  block.sums = block.queries + whole_vectors(args->key_width) * LINE;
  float *spare = block.sums + whole_vectors(args->value_width) * LINE;
  const int32_t vectors = onnc_ceil_div(rows, ONNC_LANES);
  many_load(&block);
  for (onnc_range keys = {0, 0}; keys.end < args->keys;) {
    keys = block_of_keys(args, keys.end);
    if (many_can_skip(&block, keys)) continue;
    const int32_t count = keys.end - keys.begin;
    const many_product scores = {block.queries, NULL, args->key.key_stride, args->key_width,
                                 vectors};
    many_multiply(&scores, attention_element(&args->key, at, keys.begin), block.scores, count,
                  spare);
    apply_formula(args, at, block.scores, keys, rows);
    many_weigh(&block, count);
    const many_product sums = {block.scores, block.decay, args->value.key_stride, count, vectors};
    many_multiply(&sums, attention_element(&args->value, at, keys.begin), block.sums,
                  args->value_width, spare);
  }
  many_store(&block, spare);
}

/* ---- The division into blocks ---- */

/* The index of query `number`, counting in row-major order along the first `axes`. */
static query_index query_at(const onnc_attention_args *args, int32_t number, int axes) {
  query_index at = {0};
  ONNC_ROLLED for (int axis = axes - 1; axis >= 0; axis--) {
    if (args->extents[axis] == 1) continue;
    at.along[axis] = number % args->extents[axis];
    number /= args->extents[axis];
  }
  return at;
}

/* Tasks take blocks in turn, since under a causal mask the later rows are more work. */
ONNC_INTERNAL void onnc_attention(const onnc_attention_args *args, const onnc_task *task) {
  const int32_t members = args->extents[MEMBER], rows = args->extents[ROW];
  int32_t groups = 1;
  for (int axis = 0; axis < MEMBER; axis++) groups *= args->extents[axis];
  if (groups == 0 || members == 0 || rows == 0) return;

  if (rows > FEW_ROWS) {
    const int32_t size =
        onnc_ceil_div(onnc_even_block(rows, MANY_ROWS), ONNC_GEMM_NR) * ONNC_GEMM_NR;
    const int32_t blocks = onnc_ceil_div(rows, size);
    for (int32_t block = task->index; block < groups * members * blocks; block += task->count) {
      query_index at = query_at(args, block / blocks, ROW);
      at.along[ROW] = block % blocks * size;
      attend_many(args, &at, onnc_min(size, rows - at.along[ROW]), task->scratch);
    }
    return;
  }
  /* A group's queries stay together unless threads would be left idle. */
  const int32_t queries = members * rows;
  const int32_t shares = task->count == 1 ? 1 : onnc_ceil_div(onnc_thread_count(), groups);
  const int32_t size = onnc_even_block(onnc_ceil_div(queries, shares), FEW_ROWS);
  const int32_t blocks = onnc_ceil_div(queries, size);
  for (int32_t block = task->index; block < groups * blocks; block += task->count) {
    const int32_t first = block % blocks * size, count = onnc_min(size, queries - first);
    query_index at[FEW_ROWS];
    ONNC_ROLLED for (int32_t i = 0; i < count; i++) {
      at[i] = query_at(args, block / blocks * queries + first + i, ONNC_ATTENTION_AXES);
    }
    attend_few(args, at, count, task->scratch);
  }
}
