/* Attention for many queries, each of which is a lane of a vector. Both products then take keys
   and values one float at a time, and the softmax never crosses lanes. */
#include "float/attention_few.h"
#include "partition.h"

enum {
  MANY_LINES = ONNC_GEMM_MR,
  MANY_VECTORS = ONNC_GEMM_NR / ONNC_LANES,
  MANY_ROWS = LINE / ONNC_GEMM_NR * ONNC_GEMM_NR,
};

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

  ONNC_ROLLED for (int32_t remaining = product->terms; remaining > 0;
                   remaining -= ONNC_GEMM_UNROLL) {
    ONNC_UNROLLED for (int r = 0; r < pointers; r++) ONNC_OPAQUE(a[r]);
    ONNC_OPAQUE(b);
    ONNC_UNROLLED for (int k = 0; k < ONNC_GEMM_UNROLL; k++) {
      onnc_vf32 line[MANY_VECTORS];
      ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
        line[v] = onnc_load(b + k * LINE + v * ONNC_LANES);
      }
      ONNC_UNROLLED for (int r = 0; r < mr; r++) {
        const onnc_vf32 x = splatted ? onnc_load(a[0] + (k * mr + r) * ONNC_LANES)
                                     : onnc_splat(mixes ? a[0][r] : a[r][k]);
        ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
          sums[r][v] = onnc_tile_madd(x, line[v], sums[r][v], splatted && r == mr - 1);
        }
      }
      if (k + 1 < ONNC_GEMM_UNROLL && remaining == k + 1) goto summed;
      if (mixes && !splatted) {
        a[0] += stride;
        ONNC_OPAQUE(a[0]);
      }
    }
    ONNC_UNROLLED for (int r = 0; r < pointers; r++) {
      a[r] += splatted ? ONNC_GEMM_UNROLL * mr * ONNC_LANES : mixes ? 0 : ONNC_GEMM_UNROLL;
    }
    b += ONNC_GEMM_UNROLL * LINE;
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
    onnc_vf32 peak = before, other = before;
    ONNC_ROLLED for (int32_t low = 0, high = count - 1; low <= high; low++, high--) {
      peak = onnc_at_least(peak, onnc_load(scores + low * LINE));
      other = onnc_at_least(other, onnc_load(scores + high * LINE));
    }
    peak = onnc_at_least(peak, other);
    const onnc_vf32 total = weigh(scores, count, LINE, peak);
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
    block->query_bound = width * onnc_magnitude(block->queries, width, LINE, block->rows);
  }
  const float *key = attention_element(&args->key, &block->at, keys.begin);
  const float *value = attention_element(&args->value, &block->at, keys.begin);
  /* Twice the exact bound leaves room for rounding. */
  const float bound =
      2 * block->query_bound * onnc_magnitude(key, count, args->key.key_stride, width);
  return is_finite(bound) &&
         is_finite(onnc_magnitude(value, count, args->value.key_stride, args->value_width)) &&
         many_vanish(block, keys, bound);
}

/* Writes the rows out, and leaves any that is not plainly finite to `onnc_attend_few`. */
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
      if (doubts[j] != 0) onnc_attend_few(args, &at, 1, spare);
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
    keys = block_of_keys(args, keys.end, BLOCK_KEYS);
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
    onnc_attend_few(args, at, count, task->scratch);
  }
}
