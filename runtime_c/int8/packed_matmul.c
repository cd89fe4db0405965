/* A product with weights that stay packed. A few columns at a time become floats in scratch, for
   the float product; a single row, which meets each weight once, takes them from registers. */
#include "float/gemm.h"
#include "int8/vector.h"

enum { PACKED_STRIPS = 2, PACKED_COLUMNS = PACKED_STRIPS * ONNC_LANES };

/* Two strips of weights, at one block of their depth. */
typedef struct {
  onnc_ints zeros[PACKED_STRIPS];
  onnc_vector scales[PACKED_STRIPS], sums[PACKED_STRIPS];
} packed_state;

ONNC_INLINE void packed_enter_block(packed_state *state, const onnc_int8_packed_matmul_args *args,
                                    int32_t strip, int32_t block, int32_t blocks) {
  typedef uint8_t four_bytes __attribute__((vector_size(4), aligned(1)));
  ONNC_UNROLLED for (int s = 0; s < PACKED_STRIPS; s++) {
    const int32_t at = ((strip + s) * blocks + block) * ONNC_LANES;
    state->scales[s] = onnc_load(args->scales + at);
    state->zeros[s] =
        args->zeros ? __builtin_convertvector(*(const four_bytes *)(args->zeros + at), onnc_ints)
                    : (onnc_ints){0} + (1 << (args->bits - 1));
  }
}

/* Unpacks two strips into `staged`, or else multiplies the one row of `left` by them. */
ONNC_INLINE void packed_strips(const onnc_int8_packed_matmul_args *args, int32_t column,
                               float *staged, const int bits, const bool lone) {
  const int per_word = 32 / bits;
  const int32_t depth = args->depth, strip = column / ONNC_LANES;
  const int32_t words = onnc_ceil_div(depth, per_word), blocks = onnc_ceil_div(depth, args->block);
  const onnc_ints *codes = (const onnc_ints *)args->codes + strip * words;
  onnc_ints mask = (onnc_ints){0} + ((1 << bits) - 1);
  ONNC_OPAQUE(mask);
  packed_state state = {0};
  ONNC_ROLLED for (int32_t block = 0, k = 0; block < blocks; block++) {
    packed_enter_block(&state, args, strip, block, blocks);
    const int32_t end = onnc_min(k + args->block, depth);
    ONNC_ROLLED for (; k < end; k += per_word, codes++) {
      const onnc_ints word[PACKED_STRIPS] = {codes[0], codes[words]};
      const float *left = args->left + k;
      float *to[PACKED_STRIPS] = {staged + k * ONNC_LANES, staged + (depth + k) * ONNC_LANES};
      ONNC_OPAQUE(left);
      ONNC_UNROLLED for (int s = 0; s < PACKED_STRIPS; s++) ONNC_OPAQUE(to[s]);
      ONNC_UNROLLED for (int i = 0; i < per_word; i++) {
        ONNC_UNROLLED for (int s = 0; s < PACKED_STRIPS; s++) {
          const onnc_ints steps = (word[s] >> i * bits & mask) - state.zeros[s];
          const onnc_vector weights = __builtin_convertvector(steps, onnc_vector) * state.scales[s];
          if (lone) {
            state.sums[s] = onnc_madd(onnc_splat(left[i]), weights, state.sums[s]);
          } else {
            onnc_store(to[s] + i * ONNC_LANES, weights);
          }
        }
        if (end - k == i + 1) break;
      }
    }
  }
  ONNC_UNROLLED for (int s = 0; lone && s < PACKED_STRIPS; s++) {
    const int32_t first = column + s * ONNC_LANES;
    if (first >= args->columns) break;
    onnc_store_some(args->output + first, state.sums[s], args->columns - first);
  }
}

#define PACKED_FUNCTION(name, bits, lone)                                                          \
  ONNC_NOINLINE void name(const onnc_int8_packed_matmul_args *args, int32_t column, float *to) {   \
    packed_strips(args, column, to, bits, lone);                                                   \
  }
PACKED_FUNCTION(packed_stage_4, 4, false)
PACKED_FUNCTION(packed_stage_8, 8, false)
PACKED_FUNCTION(packed_row_4, 4, true)
PACKED_FUNCTION(packed_row_8, 8, true)

ONNC_INTERNAL void onnc_int8_packed_matmul(const onnc_int8_packed_matmul_args *args,
                                           const onnc_task *task) {
  float *staged = task->scratch;
  const onnc_range pairs = onnc_range_of(task, onnc_ceil_div(args->columns, PACKED_COLUMNS));
  const int32_t last = onnc_min(pairs.end * PACKED_COLUMNS, args->columns);
  for (int32_t first = pairs.begin * PACKED_COLUMNS; first < last; first += args->staged_columns) {
    const int32_t end = onnc_min(first + args->staged_columns, last);
    for (int32_t column = first; column < end; column += PACKED_COLUMNS) {
      float *to = staged + (column - first) * args->depth;
      if (args->rows == 1) {
        (args->bits == 4 ? packed_row_4 : packed_row_8)(args, column, to);
      } else {
        (args->bits == 4 ? packed_stage_4 : packed_stage_8)(args, column, to);
      }
    }
    const onnc_product product = {
        .left = args->left,
        .right = staged,
        .output = args->output + first,
        .left_row = args->left_row,
        .output_row = args->output_row,
        .rows = args->rows,
        .columns = end - first,
        .depth = args->depth,
        .finish = {.low = -__builtin_inff(), .high = __builtin_inff()},
    };
    if (args->rows > 1) onnc_gemm(&product);
  }
}
