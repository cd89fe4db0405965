/* Attention for few queries, as when decoding. The lanes of a vector run along the width. */
#include "float/attention_few.h"

enum { FEW_SUMS = 8, FEW_UNROLL = 4, FEW_KEYS = ONNC_ATTENTION_FEW_KEYS };

/* Each matrix has a row for each query, of whole vectors. */
typedef struct {
  const onnc_attention_args *args;
  float *queries, *scores, *sums;
  int32_t query_stride, sum_stride;
} few_block;

/* A vector of keys, and the place of their scores. */
typedef struct {
  const float *keys[ONNC_LANES];
  float *scores;
  /* Memory gives more along two streams than along one, so the products touch the values of these
     keys as they go: so many floats for each of a key. */
  const volatile float *values;
  int32_t pace;
} few_keys;

/* The products of `mr` queries. */
ONNC_INLINE void few_products(const few_block *block, few_keys of, int32_t row, const int mr) {
  const int32_t width = block->args->key_width;
  onnc_vf32 sums[2][ONNC_LANES] = {0};
  const float *q[2];
  ONNC_UNROLLED for (int r = 0; r < mr; r++) q[r] =
      block->queries + (row + r) * block->query_stride;
  const float *k[ONNC_LANES];
  ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) k[j] = of.keys[j];
  ONNC_ROLLED for (int32_t remaining = width / ONNC_LANES; remaining > 0; remaining -= FEW_UNROLL) {
    ONNC_UNROLLED for (int r = 0; r < mr; r++) ONNC_OPAQUE(q[r]);
    ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) ONNC_OPAQUE(k[j]);
    ONNC_UNROLLED for (int v = 0; v < FEW_UNROLL; v++, of.values += of.pace * ONNC_LANES) {
      onnc_vf32 x[2];
      (void)*of.values;
      ONNC_UNROLLED for (int r = 0; r < mr; r++) x[r] = onnc_load(q[r] + v * ONNC_LANES);
      ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) {
        const onnc_vf32 key = onnc_load(k[j] + v * ONNC_LANES);
        ONNC_UNROLLED for (int r = 0; r < mr; r++) sums[r][j] = onnc_madd(x[r], key, sums[r][j]);
      }
      if (v + 1 < FEW_UNROLL && remaining == v + 1) goto summed;
    }
    ONNC_UNROLLED for (int r = 0; r < mr; r++) q[r] += FEW_UNROLL * ONNC_LANES;
    ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) k[j] += FEW_UNROLL * ONNC_LANES;
  }

summed:
  ONNC_UNROLLED for (int r = 0; r < mr; r++) {
    onnc_transpose(sums[r]);
    ONNC_UNROLLED for (int j = 1; j < ONNC_LANES; j++) sums[r][0] += sums[r][j];
  }
  ONNC_ROLLED for (int32_t i = width - width % ONNC_LANES; i < width; i++) {
    onnc_vf32 column;
    ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) column[j] = of.keys[j][i];
    ONNC_UNROLLED for (int r = 0; r < mr; r++) sums[r][0] +=
        block->queries[(row + r) * block->query_stride + i] * column;
  }
  ONNC_UNROLLED for (int r = 0; r < mr; r++)
      onnc_store(of.scores + (row + r) * FEW_KEYS, sums[r][0]);
}

/* Adds `count` weighted values to `mr` x `vectors` sums. Only a lone vector may lack `lanes`. */
ONNC_INLINE void few_tile(const few_block *block, int32_t row, int32_t column, const float *value,
                          int32_t count, const int mr, const int vectors, int32_t lanes) {
  const int32_t stride = block->args->value.key_stride;
  const float *weights = block->scores + row * FEW_KEYS;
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
        sums[r][v] = onnc_madd(onnc_splat(weight[r * FEW_KEYS]), x, sums[r][v]);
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

/* As in a cache. */
ONNC_INLINE bool are_streams(const onnc_attention_args *args) {
  return args->key.key_stride == args->key_width && args->value.key_stride == args->value_width;
}

ONNC_NOINLINE void few_score(const few_block *block, const query_index *at, int32_t rows,
                             onnc_range keys) {
  const onnc_attention_args *args = block->args;
  const float *key = attention_element(&args->key, at, keys.begin);
  const float *value = attention_element(&args->value, at, keys.begin);
  const int32_t count = keys.end - keys.begin, stride = args->key.key_stride;
  const int32_t pace = are_streams(args) ? ONNC_LANES * args->value_width / args->key_width : 0;
  if (!pace) onnc_fetch(key, count, stride, args->key_width);
  ONNC_ROLLED for (int32_t first = 0; first < count; first += ONNC_LANES) {
    few_keys of = {.scores = block->scores + first,
                   .values = value + first * args->value.key_stride,
                   .pace = first + ONNC_LANES <= count ? pace : 0};
    ONNC_UNROLLED for (int j = 0; j < ONNC_LANES; j++) {
      of.keys[j] = key + onnc_min(first + j, count - 1) * stride;
    }
    int32_t row = 0;
    ONNC_ROLLED for (; row + 2 <= rows; row += 2) few_products(block, of, row, 2);
    if (row < rows) few_products(block, of, row, 1);
  }
  ONNC_ROLLED for (int32_t row = 0; row < rows; row++) {
    float *scores = block->scores + row * FEW_KEYS;
    apply_formula(block->args, &at[row], scores, keys, 0);
    ONNC_ROLLED for (int32_t i = count; i % ONNC_LANES; i++) scores[i] = -__builtin_inff();
  }
}

ONNC_NOINLINE void few_mix(const few_block *block, const query_index *at, int32_t rows,
                           onnc_range keys) {
  const float *first = attention_element(&block->args->value, at, keys.begin);
  const int32_t count = keys.end - keys.begin;
  if (!are_streams(block->args))
    onnc_fetch(first, count, block->args->value.key_stride, block->args->value_width);
  int32_t row = 0;
  ONNC_ROLLED for (; row + 2 <= rows; row += 2) few_tiles(block, row, first, count, 2);
  if (row < rows) few_tiles(block, row, first, count, 1);
}

/* Turns a row's scores into weights, and brings its `peak`, `total` and sums up to date. */
ONNC_NOINLINE void few_weigh(const few_block *block, int32_t row, int32_t count, float *peak,
                             float *total) {
  float *scores = block->scores + row * FEW_KEYS, *sums = block->sums + row * block->sum_stride;
  onnc_vf32 peaks = onnc_splat(*peak);
  ONNC_ROLLED for (int32_t i = 0; i < count; i += ONNC_LANES) {
    peaks = onnc_at_least(peaks, onnc_load(scores + i));
  }
  float top = *peak;
  ONNC_UNROLLED for (int lane = 0; lane < ONNC_LANES; lane++) {
    if (peaks[lane] > top) top = peaks[lane];
  }
  if (top > *peak) {
    const float decay = exp_of_negative(onnc_splat(*peak - top))[0];
    onnc_scale(sums, sums, block->sum_stride, decay);
    *total *= decay;
    *peak = top;
  }
  onnc_vf32 totals = weigh(scores, onnc_ceil_div(count, ONNC_LANES), ONNC_LANES, onnc_splat(top));
  ONNC_UNROLLED for (int lane = 1; lane < ONNC_LANES; lane++) totals[0] += totals[lane];
  *total += totals[0];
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
  if (are_zeros) onnc_clear(block.scores, FEW_KEYS);
  for (onnc_range keys = {0, 0}; keys.end < args->keys;) {
    keys = block_of_keys(args, keys.end, FEW_KEYS);
    if (!are_zeros) {
      few_score(&block, at, 1, keys);
      few_weigh(&block, 0, keys.end - keys.begin, &peak, &(float){0});
      onnc_scale(block.scores, block.scores, keys.end - keys.begin, factor);
    }
    few_mix(&block, at, 1, keys);
  }
  onnc_copy(attention_element(&args->output, at, 0), block.sums, args->value_width);
}

ONNC_INTERNAL void onnc_attend_few(const onnc_attention_args *args, const query_index *at,
                                   int32_t rows, float *scratch) {
  few_block block = {args, .scores = scratch, .query_stride = whole_vectors(args->key_width),
                     .sum_stride = whole_vectors(args->value_width)};
  block.queries = block.scores + FEW_ROWS * FEW_KEYS;
  block.sums = block.queries + FEW_ROWS * block.query_stride;
  float peaks[FEW_ROWS], totals[FEW_ROWS];
  onnc_clear(block.sums, rows * block.sum_stride);
  ONNC_ROLLED for (int32_t row = 0; row < rows; row++) {
    const float *query = attention_element(&args->query, &at[row], 0);
    onnc_scale(block.queries + row * block.query_stride, query, args->key_width, args->scale);
    peaks[row] = LOWEST_PEAK;
    totals[row] = 0;
  }
  for (onnc_range keys = {0, 0}; keys.end < args->keys;) {
    keys = block_of_keys(args, keys.end, FEW_KEYS);
    few_score(&block, at, rows, keys);
    ONNC_ROLLED for (int32_t row = 0; row < rows; row++) {
      few_weigh(&block, row, keys.end - keys.begin, &peaks[row], &totals[row]);
    }
    few_mix(&block, at, rows, keys);
  }
  ONNC_ROLLED for (int32_t row = 0; row < rows; row++) {
    const float factor = normalizer(args, &at[row], peaks[row], totals[row]);
    float *output = attention_element(&args->output, &at[row], 0);
    onnc_scale(output, block.sums + row * block.sum_stride, args->value_width, factor);
    if (is_muted(args, &at[row]) || !is_finite(onnc_magnitude(output, 1, 0, args->value_width))) {
      mix_probabilities(block, row, &at[row], peaks[row], factor);
    }
  }
}
