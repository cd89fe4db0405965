/* A few columns at a time become floats in scratch, for the float product; a single row, which
   meets each weight once, takes them from registers. */
#include "float/packed.h"
#include "float/gemm.h"

enum { PACKED_PANELS = 2, PACKED_COLUMNS = PACKED_PANELS * ONNC_LANES };

/* Two panels of weights, at one block of K. */
typedef struct {
  onnc_vi32 zero_points[PACKED_PANELS];
  onnc_vf32 scales[PACKED_PANELS], sums[PACKED_PANELS];
} packed_state;

ONNC_INLINE void packed_enter_block(packed_state *state, const onnc_packed_matmul_args *args,
                                    int32_t panel, int32_t block, int32_t blocks) {
  ONNC_UNROLLED for (int v = 0; v < PACKED_PANELS; v++) {
    const int32_t at = ((panel + v) * blocks + block) * ONNC_LANES;
    state->scales[v] = onnc_load(args->scales + at);
    state->zero_points[v] = args->zero_points ? onnc_load_u8_as_i32(args->zero_points + at)
                                              : onnc_splat_i32(1 << (args->bits - 1));
  }
}

/* Unpacks two panels into `unpacked`, or else multiplies the one row of `a` by them. */
ONNC_INLINE void packed_panels(const onnc_packed_matmul_args *args, int32_t column, float *unpacked,
                               const int bits, const bool gemv) {
  const int per_word = 32 / bits;
  const int32_t panel = column / ONNC_LANES;
  const int32_t words = onnc_ceil_div(args->k, per_word);
  const int32_t blocks = onnc_ceil_div(args->k, args->block), panel_rows = args->k;
  const onnc_vi32 *codes = (const onnc_vi32 *)args->codes + panel * words;
  const onnc_epilogue *epilogue = &args->epilogue;
  onnc_vi32 mask = onnc_splat_i32((1 << bits) - 1);
  ONNC_OPAQUE(mask);
  packed_state state = {0};
  /* The sums start as those of onnc_gemm do, so a row's results do not depend on M. */
  ONNC_UNROLLED for (int v = 0; gemv && v < PACKED_PANELS; v++) {
    const int32_t first = column + v * ONNC_LANES, lanes = args->n - first;
    const float *bias = epilogue->bias.data, *residual = epilogue->residual.data;
    if (bias && lanes > 0) state.sums[v] = onnc_load_partial(bias + first, lanes);
    if (residual && lanes > 0) state.sums[v] += onnc_load_partial(residual + first, lanes);
  }
  ONNC_ROLLED for (int32_t block = 0, k = 0; block < blocks; block++) {
    packed_enter_block(&state, args, panel, block, blocks);
    const int32_t end = onnc_min(k + args->block, panel_rows);
    ONNC_ROLLED for (; k < end; k += per_word, codes++) {
      const onnc_vi32 word[PACKED_PANELS] = {codes[0], codes[words]};
      const float *a = args->a + k;
      float *to[] = {unpacked + k * ONNC_LANES, unpacked + (panel_rows + k) * ONNC_LANES};
      ONNC_OPAQUE(a);
      ONNC_UNROLLED for (int v = 0; v < PACKED_PANELS; v++) ONNC_OPAQUE(to[v]);
      ONNC_UNROLLED for (int i = 0; i < per_word; i++) {
        ONNC_UNROLLED for (int v = 0; v < PACKED_PANELS; v++) {
          const onnc_vi32 centred = (word[v] >> i * bits & mask) - state.zero_points[v];
          const onnc_vf32 weights = onnc_to_f32(centred) * state.scales[v];
          if (gemv) {
            state.sums[v] = onnc_madd(onnc_splat(a[i]), weights, state.sums[v]);
          } else {
            onnc_store(to[v] + i * ONNC_LANES, weights);
          }
        }
        if (end - k == i + 1) break;
      }
    }
  }
  ONNC_UNROLLED for (int v = 0; gemv && v < PACKED_PANELS; v++) {
    const int32_t first = column + v * ONNC_LANES;
    if (first >= args->n) break;
    const onnc_vf32 y =
        onnc_clamp(state.sums[v], onnc_splat(epilogue->low), onnc_splat(epilogue->high));
    onnc_store_partial((float *)args->output.data + first, y, args->n - first);
  }
}

#define PACKED_FUNCTION(name, bits, gemv)                                                          \
  ONNC_NOINLINE void name(const onnc_packed_matmul_args *args, int32_t column, float *to) {        \
    packed_panels(args, column, to, bits, gemv);                                                   \
  }
PACKED_FUNCTION(packed_unpack_4, 4, false)
PACKED_FUNCTION(packed_unpack_8, 8, false)
PACKED_FUNCTION(packed_gemv_4, 4, true)
PACKED_FUNCTION(packed_gemv_8, 8, true)

ONNC_INTERNAL void onnc_packed_matmul(const onnc_packed_matmul_args *args, const onnc_task *task) {
  float *unpacked = task->scratch;
  const onnc_range pairs = onnc_range_of(task, onnc_ceil_div(args->n, PACKED_COLUMNS));
  const int32_t last = onnc_min(pairs.end * PACKED_COLUMNS, args->n);
  const int32_t nc = args->m == 1 ? args->n : args->nc;
  for (int32_t first = pairs.begin * PACKED_COLUMNS; first < last; first += nc) {
    const int32_t n = onnc_min(nc, last - first);
    const onnc_results c =
        onnc_results_at(&args->output, &args->epilogue, (onnc_index){.column = first});
    for (int32_t column = 0; column < n; column += PACKED_COLUMNS) {
      if (args->m == 1) {
        (args->bits == 4 ? packed_gemv_4 : packed_gemv_8)(args, first + column, unpacked);
      } else {
        float *to = unpacked + column * args->k;
        (args->bits == 4 ? packed_unpack_4 : packed_unpack_8)(args, first + column, to);
      }
    }
    if (args->m == 1) {
      onnc_activate(c, 1, n);
    } else {
      onnc_gemm(&(onnc_gemm_args){args->a, unpacked, c, args->a_stride, args->m, n, args->k});
    }
  }
}
