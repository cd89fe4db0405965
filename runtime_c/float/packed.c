/* A few columns at a time become floats in scratch, for the float product; a single row, which
   meets each weight once, takes them from registers. */
#include "float/packed.h"
#include "float/gemm.h"

enum { PACKED_STREAMS = 4, PACKED_MC = 960 };

ONNC_INLINE int packed_bits(const onnc_code_type type) {
  return type >= ONNC_FLOAT16_CODES ? 16 : type == ONNC_UINT8_CODES ? 8 : 4;
}

/* What turns the codes of a panel into weights, in one of its blocks. */
typedef struct {
  onnc_vi32 mask, zero_points;
  onnc_vi16 lift;
  onnc_vf32 scales;
} packed_decoder;

ONNC_INLINE onnc_vf32 packed_decode(const onnc_packed_weights *b, packed_decoder with,
                                    onnc_vi32 word, const int field, const onnc_code_type type) {
  const int bits = packed_bits(type);
  if (type == ONNC_BFLOAT16_CODES) return (onnc_vf32)(field ? word & with.mask : word << 16);
  if (type == ONNC_FLOAT16_CODES) {
    /* The dot product moves the low half to its place in one step, where shifts take two. */
    return (onnc_vf32)((field ? word >> 3 : onnc_dot((onnc_vi16)word, with.lift)) & with.mask);
  }
  const onnc_vi32 codes = word >> field * bits & with.mask;
  if (type != ONNC_LEVEL_CODES) return onnc_to_f32(codes - with.zero_points) * with.scales;
  onnc_vf32 levels;
  ONNC_UNROLLED for (int lane = 0; lane < ONNC_LANES; lane++) levels[lane] = b->levels[codes[lane]];
  return levels * with.scales;
}

/* Multiplies the row `a` by the panels at several `columns`, adding to `results`. Without a row,
   one panel's weights are the results. */
ONNC_INLINE void packed_panels(const onnc_packed_weights *b, const float *a, int32_t k,
                               const int32_t *columns, onnc_vf32 *results,
                               const onnc_code_type type, const bool has_row) {
  const int bits = packed_bits(type), fields = 32 / bits, panels = has_row ? PACKED_STREAMS : 1;
  onnc_vi32 mask = onnc_splat_i32(type == ONNC_BFLOAT16_CODES  ? 0xffff0000
                                  : type == ONNC_FLOAT16_CODES ? 0x8fffe000
                                                               : (1u << bits) - 1);
  onnc_vi16 lift = (onnc_vi16)onnc_splat_i32(1 << 13);
  ONNC_OPAQUE(mask);
  ONNC_OPAQUE(lift);
  const onnc_vi32 *codes[PACKED_STREAMS];
  onnc_vf32 sums[PACKED_STREAMS];
  ONNC_UNROLLED for (int v = 0; v < panels; v++) {
    codes[v] = onnc_panel_codes(b, columns[v]);
    if (has_row) sums[v] = results[v];
  }
  ONNC_ROLLED for (int32_t block = 0; k > 0; block++, k -= b->block) {
    const onnc_vf32 factor = onnc_splat(b->factor);
    packed_decoder decoders[PACKED_STREAMS];
    ONNC_UNROLLED for (int v = 0; v < panels; v++) {
      decoders[v] = (packed_decoder){.mask = mask, .lift = lift};
      if (bits == 16) continue;
      decoders[v].scales = onnc_block_scales(b, columns[v], block);
      decoders[v].zero_points = onnc_block_zero_points(b, columns[v], block, bits);
    }
    ONNC_ROLLED for (int32_t left = onnc_min(k, b->block); left > 0; left -= fields) {
      onnc_vi32 words[PACKED_STREAMS];
      ONNC_OPAQUE(a);
      if (!has_row) ONNC_OPAQUE(results);
      ONNC_UNROLLED for (int v = 0; v < panels; v++) words[v] = *codes[v]++;
      ONNC_UNROLLED for (int f = 0; f < fields; f++) {
        ONNC_UNROLLED for (int v = 0; v < panels; v++) {
          const onnc_vf32 weights = packed_decode(b, decoders[v], words[v], f, type);
          if (has_row) {
            sums[v] = onnc_madd(onnc_splat(a[f]), weights, sums[v]);
          } else {
            results[f] = type == ONNC_FLOAT16_CODES ? weights * factor : weights;
          }
        }
        if (left == f + 1) break;
      }
      if (has_row) {
        a += fields;
      } else {
        results += fields;
      }
    }
  }
  ONNC_UNROLLED for (int v = 0; has_row && v < panels; v++) results[v] = sums[v];
}

#define PACKED_DEFINE(name, type)                                                                  \
  ONNC_INTERNAL void onnc_row_by_##name(const onnc_packed_weights *b, const float *a, int32_t k,   \
                                        const int32_t *columns, onnc_vf32 *results) {              \
    packed_panels(b, a, k, columns, results, type, true);                                          \
  }                                                                                                \
  ONNC_INTERNAL void onnc_unpack_##name(const onnc_packed_weights *b, const float *a, int32_t k,   \
                                        const int32_t *columns, onnc_vf32 *results) {              \
    packed_panels(b, a, k, columns, results, type, false);                                         \
  }
ONNC_FOR_EACH_CODE(PACKED_DEFINE)

/* A single row takes over the factor of float16 codes, or as much of it as leaves the row finite.
   Returns the rest, which is for the sums. */
ONNC_NOINLINE float packed_scale_row(float *to, const float *a, int32_t k, float factor) {
  const int32_t exponent = ONNC_BIT_CAST(int32_t, onnc_magnitude(a, 1, 0, k)) >> 23;
  const int32_t room = onnc_min(127 + 253 - exponent, 254) << 23;
  const float taken = ONNC_BIT_CAST(float, onnc_min(room, ONNC_BIT_CAST(int32_t, factor)));
  onnc_scale(to, a, k, taken);
  return factor / taken;
}

/* A stream that has reached the end repeats the first, and is not stored. */
ONNC_NOINLINE void packed_row(const onnc_packed_matmul_args *args, const onnc_results *c,
                              const float *a, float factor, int32_t column, int32_t apart,
                              int32_t end) {
  int32_t columns[PACKED_STREAMS];
  onnc_vf32 sums[PACKED_STREAMS];
  ONNC_ROLLED for (int32_t v = 0, own = column; v < PACKED_STREAMS; v++, own += apart) {
    columns[v] = own < end ? own : column;
    sums[v] = onnc_splat(0);
  }
  args->row(&args->b, a, args->k, columns, sums);
  ONNC_ROLLED for (int32_t v = 0, own = column; v < PACKED_STREAMS; v++, own += apart) {
    onnc_finish_sums(onnc_results_from(*c, 0, columns[v]), sums[v] * factor, end - own);
  }
}

ONNC_INTERNAL void onnc_packed_matmul(const onnc_packed_matmul_args *args, const onnc_task *task) {
  const onnc_partition part = onnc_partition_of(task, 1, args->m, args->n, ONNC_GEMM_COLUMN_UNIT);
  const onnc_results c = onnc_results_at(&args->output, &args->epilogue, (onnc_index){0});
  const int32_t begin = part.columns.begin, end = part.columns.end, k = args->k;
  if (part.batch.begin == part.batch.end || part.rows.begin == part.rows.end) return;
  if (args->m == 1) {
    const int32_t apart = onnc_stream_columns(end - begin, PACKED_STREAMS, ONNC_LANES);
    const float *a = args->b.factor ? task->scratch : args->a;
    const float rest =
        args->b.factor ? packed_scale_row(task->scratch, args->a, k, args->b.factor) : 1;
    for (int32_t column = begin; column < begin + apart; column += ONNC_LANES) {
      packed_row(args, &c, a, rest, column, apart, end);
    }
    onnc_activate(onnc_results_from(c, 0, begin), 1, end - begin);
    return;
  }
  float *unpacked = task->scratch;
  for (int32_t row = part.rows.begin, m; row < part.rows.end; row += m) {
    m = onnc_even_block(part.rows.end - row, PACKED_MC);
    const int32_t nc = m > args->cached_rows ? args->wide_nc : args->nc;
    for (int32_t first = begin; first < end; first += nc) {
      const int32_t n = onnc_min(nc, end - first);
      for (int32_t column = first; column < first + n; column += ONNC_LANES) {
        args->unpack(&args->b, NULL, k, &column, (onnc_vf32 *)(unpacked + (column - first) * k));
      }
      onnc_gemm(&(onnc_gemm_args){args->a + row * args->a_stride, unpacked,
                                  onnc_results_from(c, row, first), args->a_stride, m, n, k});
    }
  }
}
