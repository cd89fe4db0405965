/* Two panels at a time are unpacked into scratch, for tiles of several rows. Fewer rows take their
   codes from registers. Both round alike, so a row's results do not depend on M. */
#include "float/nbits.h"
#include "partition.h"

enum {
  NBITS_MR = 4,
  NBITS_MC = 128,
  NBITS_FEW_ROWS = 2,
  NBITS_STREAMS = 4,
  NBITS_TERMS = ONNC_NBITS_BLOCK / 2
};

/* Without a dot product of bytes, activations of 8 bits are multiplied as those of 16 are. */
ONNC_INLINE onnc_nbits_format nbits_arithmetic(onnc_nbits_format format) {
  return format == ONNC_W4A8 && !ONNC_HAS_BYTE_DOT ? ONNC_W4A16 : format;
}

/* ---- Activations ---- */

/* A word of codes has up to 8 terms, so this takes four lanes whatever the target's width. */
ONNC_INLINE void nbits_quantize(onnc_activation_block *to, const float *from, float peak,
                                const onnc_nbits_format format) {
  enum { VECTORS = ONNC_NBITS_BLOCK / 4 };
  const onnc_f32x4 *x = (const onnc_f32x4 *)from;
  /* Magnitudes order like their bits, with NaN above all. The least keeps `peak / size` finite. */
  onnc_i32x4 sizes = (onnc_i32x4)((onnc_f32x4){0} + 0x1p-112f);
  ONNC_UNROLLED for (int v = 0; v < VECTORS; v++) {
    sizes = ONNC_LANE_MAX(sizes, (onnc_i32x4)x[v] & INT32_MAX);
  }
  sizes = ONNC_LANE_MAX(sizes, ONNC_SHUFFLE(sizes, sizes, 2, 3, 0, 1));
  sizes = ONNC_LANE_MAX(sizes, ONNC_SHUFFLE(sizes, sizes, 1, 0, 3, 2));
  const onnc_f32x4 size = (onnc_f32x4)sizes, inverse = peak / size;

  onnc_i32x4 sums = {0}, *terms = (onnc_i32x4 *)to->terms;
  ONNC_UNROLLED for (int v = 0; v < VECTORS; v += 2) {
    const onnc_i32x4 low = (onnc_i32x4)(x[v] * inverse + ONNC_ROUNDER) - ONNC_ROUNDER_BITS;
    const onnc_i32x4 high = (onnc_i32x4)(x[v + 1] * inverse + ONNC_ROUNDER) - ONNC_ROUNDER_BITS;
    sums += low + high;
    if (format == ONNC_W4A16) {
      terms[v / 2] = (low & 0xffff) | high << 16;
    } else if (format == ONNC_W8A16) {
      terms[v / 2] = (ONNC_SHUFFLE(low, high, 0, 1, 4, 5) & 0xffff) |
                     ONNC_SHUFFLE(low, high, 2, 3, 6, 7) << 16;
    } else {
      const onnc_i32x4 halves = (low & 0xff) | (high & 0xff) << 16;
      const onnc_i32x4 fours = halves | ONNC_SHUFFLE(halves, halves, 2, 3, 0, 1) << 8;
      to->terms[v] = fours[0];
      to->terms[v + 1] = fours[1];
    }
  }
  to->sum = sums[0] + sums[1] + sums[2] + sums[3];
  to->scale = size[0] / peak + (size[0] - size[0]); /* Infinity too becomes NaN. */
}

ONNC_NOINLINE void nbits_quantize_blocks(onnc_activation_block *to, const float *from,
                                         int32_t count, onnc_nbits_format format) {
  const float peak = format == ONNC_W4A8 ? INT8_MAX : INT16_MAX;
  format = nbits_arithmetic(format);
  ONNC_ROLLED for (; count > 0; count--, from += ONNC_NBITS_BLOCK) {
    ONNC_OPAQUE(from);
    nbits_quantize(to++, from, peak, format);
  }
}

ONNC_INTERNAL void onnc_quantize_blocks(const onnc_quantize_blocks_args *args,
                                        const onnc_task *task) {
  const onnc_range rows = onnc_range_of(task, args->m);
  const int32_t whole = args->k / ONNC_NBITS_BLOCK, rest = args->k % ONNC_NBITS_BLOCK;
  float padded[ONNC_NBITS_BLOCK] = {0};
  for (int32_t row = rows.begin; row < rows.end; row++) {
    onnc_activation_block *to = (onnc_activation_block *)args->output + row * (whole + (rest > 0));
    const float *from = args->a + row * args->a_stride;
    nbits_quantize_blocks(to, from, whole, args->format);
    if (rest == 0) continue;
    onnc_copy(padded, from + whole * ONNC_NBITS_BLOCK, rest);
    nbits_quantize_blocks(to + whole, padded, 1, args->format);
  }
}

/* ---- What both kernels do ---- */

ONNC_INLINE int nbits_bits(const onnc_nbits_format format) { return format == ONNC_W8A16 ? 8 : 4; }
/* The words in a block of codes, and the dot products that each takes. */
ONNC_INLINE int nbits_words(const onnc_nbits_format format) {
  return ONNC_NBITS_BLOCK * nbits_bits(format) / 32;
}
ONNC_INLINE int nbits_fields(const onnc_nbits_format format) {
  return format == ONNC_W4A16 ? 4 : 2;
}

/* Engines would make a constant anew at each use. */
ONNC_INLINE onnc_vu16 nbits_constant(int16_t value) {
  onnc_vu16 constant = (onnc_vu16)onnc_splat_i16(value);
  ONNC_OPAQUE(constant);
  return constant;
}

ONNC_INLINE onnc_vu16 nbits_mask(const onnc_nbits_format format) {
  return nbits_constant(format == ONNC_W4A8 ? 0x0f0f : format == ONNC_W4A16 ? 0x000f : 0x00ff);
}

/* One code from each byte, or from each half, of a word. */
ONNC_INLINE onnc_vi16 nbits_field(onnc_vu16 word, const int field, onnc_vu16 mask,
                                  const onnc_nbits_format format) {
  const int shift = field * nbits_bits(format);
  return (onnc_vi16)(shift + nbits_bits(format) == 16 ? word >> shift : word >> shift & mask);
}

/* Sixteen products of a nibble and a byte stay below 2^15, so those are summed in 16 bits. */
ONNC_INLINE onnc_vi32 nbits_add_dot(onnc_vi32 sums, onnc_vi32 a, onnc_vi16 codes,
                                    const onnc_nbits_format format) {
  if (format != ONNC_W4A8) return sums + onnc_dot((onnc_vi16)a, codes);
  return (onnc_vi32)((onnc_vi16)sums + onnc_byte_dot((onnc_vu8)a, (onnc_vu8)codes));
}

ONNC_INLINE onnc_vf32 nbits_add_block(onnc_vf32 totals, onnc_vi32 sums, onnc_vf32 b_scales,
                                      onnc_vf32 a_scale) {
  return onnc_madd(onnc_to_f32(sums) * b_scales, a_scale, totals);
}

/* ---- Few rows ---- */

/* A block of activations, each in all lanes: a plain load is cheaper in every engine. */
typedef struct {
  onnc_vf32 scale;
  onnc_vi32 sum, terms[NBITS_TERMS];
} nbits_splatted;

ONNC_NOINLINE void nbits_splat(nbits_splatted *to, const onnc_activation_block *a, int32_t blocks,
                               int32_t terms) {
  ONNC_ROLLED for (; blocks > 0; blocks--, a++, to++) {
    ONNC_OPAQUE(a);
    ONNC_OPAQUE(to);
    to->scale = onnc_splat(a->scale);
    to->sum = onnc_splat_i32(a->sum);
    ONNC_UNROLLED for (int t = 0; t < NBITS_TERMS; t++) {
      if (t == NBITS_TERMS / 2 && t == terms) break;
      to->terms[t] = onnc_splat_i32(a->terms[t]);
    }
  }
}

/* More of them draw more from memory, but nibbles are bound by their arithmetic. */
ONNC_INLINE int nbits_streams(const onnc_nbits_format format) {
  return format == ONNC_W8A16 ? NBITS_STREAMS : 2;
}

/* One row, times the panels at several `columns`. */
ONNC_INLINE void nbits_row(const onnc_packed_weights *b, const nbits_splatted *a, int32_t k,
                           const int32_t *columns, onnc_vf32 *results,
                           const onnc_nbits_format format) {
  const int words = nbits_words(format), fields = nbits_fields(format),
            streams = nbits_streams(format);
  /* The middle nibbles of a half are multiplied where they lie, and their sums are shifted. */
  const int places = format == ONNC_W4A16 ? 3 : 1;
  const onnc_vu16 masks[] = {nbits_mask(format), nbits_constant(0x00f0), nbits_constant(0x0f00)};
  const onnc_vi16 ones = (onnc_vi16)nbits_constant(1);
  const onnc_vi32 *codes[NBITS_STREAMS];
  const float *scales[NBITS_STREAMS];
  onnc_vf32 totals[NBITS_STREAMS];
  ONNC_UNROLLED for (int v = 0; v < streams; v++) {
    codes[v] = onnc_panel_codes(b, columns[v]);
    scales[v] = b->scales + columns[v] * b->blocks;
    totals[v] = results[v];
  }
  const uint8_t *zero_points = b->zero_points;
  const float *first_scale = b->scales;
  const int32_t block = b->block;
  ONNC_ROLLED for (int32_t left = block; k > 0; k -= ONNC_NBITS_BLOCK, a++) {
    onnc_vi32 sums[NBITS_STREAMS][3] = {0};
    ONNC_OPAQUE(a);
    ONNC_UNROLLED for (int v = 0; v < streams; v++) ONNC_OPAQUE(codes[v]);
    onnc_vu16 word[NBITS_STREAMS];
    ONNC_UNROLLED for (int t = 0; t < words * fields; t++) {
      const int f = t % fields, place = f % places;
      ONNC_UNROLLED for (int v = 0; v < streams; v++) {
        if (f == 0) word[v] = (onnc_vu16)codes[v][t / fields];
        const onnc_vi16 field =
            place ? (onnc_vi16)(word[v] & masks[place]) : nbits_field(word[v], f, masks[0], format);
        sums[v][place] = nbits_add_dot(sums[v][place], a->terms[t], field, format);
      }
      if (onnc_never(k) && t + 1 < words * fields) break;
    }
    ONNC_UNROLLED for (int v = 0; v < streams; v++) {
      onnc_vi32 sum = sums[v][0] + (sums[v][1] >> 4) + (sums[v][2] >> 8);
      if (format == ONNC_W4A8) sum = onnc_dot((onnc_vi16)sum, ones);
      sum -= zero_points ? a->sum * onnc_load_u8_as_i32(zero_points + (scales[v] - first_scale))
                         : a->sum << (nbits_bits(format) - 1);
      totals[v] = nbits_add_block(totals[v], sum, onnc_load(scales[v]), a->scale);
      codes[v] += words;
    }
    if ((left -= ONNC_NBITS_BLOCK) > 0) continue;
    left = block;
    ONNC_UNROLLED for (int v = 0; v < streams; v++) scales[v] += ONNC_LANES;
  }
  ONNC_UNROLLED for (int v = 0; v < streams; v++) results[v] = totals[v];
}

/* ---- Tiles ---- */

/* A block of two panels. Codes of 16 bits have had their zero points taken off. */
typedef struct {
  onnc_vf32 scales[2];
  onnc_vi32 zero_points[2];
  onnc_vi16 codes[NBITS_TERMS][2];
} nbits_unpacked;

/* The panel at `column` becomes panel `v` of the two. */
ONNC_INLINE void nbits_unpack(const onnc_packed_weights *b, nbits_unpacked *to, int32_t k,
                              int32_t column, int32_t v, const onnc_nbits_format format) {
  const int words = nbits_words(format), fields = nbits_fields(format);
  const onnc_vu16 mask = nbits_mask(format);
  const onnc_vi32 *codes = onnc_panel_codes(b, column);
  ONNC_ROLLED for (int32_t block = 0, left = b->block; k > 0; k -= ONNC_NBITS_BLOCK, to++) {
    const onnc_vi32 zero = onnc_block_zero_points(b, column, block, nbits_bits(format));
    const onnc_vi16 centre = (onnc_vi16)(format == ONNC_W4A8 ? (onnc_vi32){0} : zero | zero << 16);
    to->zero_points[v] = zero;
    to->scales[v] = onnc_block_scales(b, column, block);
    onnc_vi16 *fields_to = &to->codes[0][v];
    ONNC_OPAQUE(fields_to);
    ONNC_OPAQUE(codes);
    ONNC_UNROLLED for (int w = 0; w < words; w++) {
      const onnc_vu16 word = (onnc_vu16)codes[w];
      ONNC_UNROLLED for (int f = 0; f < fields; f++) {
        fields_to[2 * (w * fields + f)] = nbits_field(word, f, mask, format) - centre;
      }
    }
    codes += words;
    if ((left -= ONNC_NBITS_BLOCK) > 0) continue;
    left = b->block;
    block++;
  }
}

/* The rows beyond `mr` repeat the last. */
ONNC_INLINE void nbits_tile(const onnc_activation_block *first, const nbits_unpacked *b,
                            int32_t blocks, int32_t mr, onnc_vf32 totals[][2],
                            const onnc_nbits_format format) {
  const onnc_vi16 ones = (onnc_vi16)nbits_constant(1);
  const int terms = nbits_words(format) * nbits_fields(format);
  const onnc_activation_block *a[NBITS_MR];
  ONNC_UNROLLED for (int r = 0; r < NBITS_MR; r++) a[r] = first + onnc_min(r, mr - 1) * blocks;
  ONNC_ROLLED for (; blocks > 0; blocks--, b++) {
    onnc_vi32 sums[NBITS_MR][2] = {0};
    ONNC_OPAQUE(b);
    ONNC_OPAQUE(totals);
    ONNC_UNROLLED for (int r = 0; r < NBITS_MR; r++) ONNC_OPAQUE(a[r]);
    ONNC_UNROLLED for (int t = 0; t < terms; t++) {
      const onnc_vi16 codes[] = {b->codes[t][0], b->codes[t][1]};
      ONNC_UNROLLED for (int r = 0; r < NBITS_MR; r++) {
        const onnc_vi32 term = onnc_splat_i32(a[r]->terms[t]);
        ONNC_UNROLLED for (int v = 0; v < 2; v++) {
          sums[r][v] = nbits_add_dot(sums[r][v], term, codes[v], format);
        }
      }
      if (onnc_never(blocks) && t + 1 < terms) break;
    }
    ONNC_UNROLLED for (int r = 0; r < NBITS_MR; r++) {
      const onnc_vi32 a_sum = onnc_splat_i32(a[r]->sum);
      const onnc_vf32 a_scale = onnc_splat(a[r]->scale);
      ONNC_UNROLLED for (int v = 0; v < 2; v++) {
        onnc_vi32 sum = sums[r][v];
        if (format == ONNC_W4A8) {
          sum = onnc_dot((onnc_vi16)sum, ones) -
                onnc_dot((onnc_vi16)a_sum, (onnc_vi16)b->zero_points[v]);
        }
        totals[r][v] = nbits_add_block(totals[r][v], sum, b->scales[v], a_scale);
      }
      a[r]++;
    }
  }
}

/* ---- The product ---- */

/* Functions of their own, since V8 optimises a function only between calls of it. */
typedef struct {
  void (*row)(const onnc_packed_weights *, const nbits_splatted *, int32_t, const int32_t *,
              onnc_vf32 *);
  void (*unpack)(const onnc_packed_weights *, nbits_unpacked *, int32_t, int32_t, int32_t);
  void (*tile)(const onnc_activation_block *, const nbits_unpacked *, int32_t, int32_t,
               onnc_vf32[][2]);
} nbits_kernels;

#define NBITS_DEFINE(name, format)                                                                 \
  static void name##_row(const onnc_packed_weights *b, const nbits_splatted *a, int32_t k,         \
                         const int32_t *columns, onnc_vf32 *totals) {                              \
    nbits_row(b, a, k, columns, totals, format);                                                   \
  }                                                                                                \
  static void name##_unpack(const onnc_packed_weights *b, nbits_unpacked *to, int32_t k,           \
                            int32_t column, int32_t v) {                                           \
    nbits_unpack(b, to, k, column, v, format);                                                     \
  }                                                                                                \
  static void name##_tile(const onnc_activation_block *a, const nbits_unpacked *b, int32_t blocks, \
                          int32_t mr, onnc_vf32 totals[][2]) {                                     \
    nbits_tile(a, b, blocks, mr, totals, format);                                                  \
  }                                                                                                \
  static const nbits_kernels name = {name##_row, name##_unpack, name##_tile};
NBITS_DEFINE(nbits_w4a8, ONNC_W4A8)
NBITS_DEFINE(nbits_w4a16, ONNC_W4A16)
NBITS_DEFINE(nbits_w8a16, ONNC_W8A16)

/* A task's part of a product. */
typedef struct {
  const onnc_nbits_matmul_args *args;
  const nbits_kernels *kernels;
  void *scratch;
  onnc_results c;
  int32_t blocks, end; /* Of its columns. */
} nbits_part;

/* In this and the next, a panel beyond the end repeats the first, and is not stored. */
ONNC_NOINLINE void nbits_by_rows(const nbits_part *part, int32_t column, int32_t apart) {
  const onnc_nbits_matmul_args *args = part->args;
  const int32_t streams = nbits_streams(args->format);
  int32_t columns[NBITS_STREAMS];
  ONNC_UNROLLED for (int v = 0; v < NBITS_STREAMS; v++) {
    columns[v] = column + v * apart < part->end ? column + v * apart : column;
  }
  ONNC_ROLLED for (int32_t row = 0; row < args->m; row++) {
    onnc_vf32 totals[NBITS_STREAMS];
    ONNC_UNROLLED for (int v = 0; v < NBITS_STREAMS; v++) totals[v] = onnc_splat(0);
    const nbits_splatted *a = (const nbits_splatted *)part->scratch + row * part->blocks;
    part->kernels->row(&args->b, a, args->k, columns, totals);
    ONNC_ROLLED for (int32_t v = 0; v < streams; v++) {
      const onnc_results c = onnc_results_from(part->c, row, columns[v]);
      onnc_finish_sums(c, totals[v], part->end - column - v * apart);
    }
  }
}

ONNC_NOINLINE void nbits_by_tiles(const nbits_part *part, onnc_range rows, int32_t column) {
  const onnc_nbits_matmul_args *args = part->args;
  const int32_t lanes = part->end - column, second = lanes > ONNC_LANES ? ONNC_LANES : 0;
  const onnc_results first = onnc_results_from(part->c, 0, column);
  part->kernels->unpack(&args->b, part->scratch, args->k, column, 0);
  part->kernels->unpack(&args->b, part->scratch, args->k, column + second, 1);
  ONNC_ROLLED for (int32_t row = rows.begin; row < rows.end; row += NBITS_MR) {
    const int32_t mr = onnc_min(rows.end - row, NBITS_MR);
    onnc_vf32 totals[NBITS_MR][2];
    ONNC_UNROLLED for (int r = 0; r < NBITS_MR; r++) totals[r][0] = totals[r][1] = onnc_splat(0);
    const onnc_activation_block *a = (const onnc_activation_block *)args->a + row * part->blocks;
    part->kernels->tile(a, part->scratch, part->blocks, mr, totals);
    ONNC_ROLLED for (int32_t r = 0; r < mr; r++) {
      ONNC_UNROLLED for (int v = 0; v < 2; v++) {
        const onnc_results c = onnc_results_from(first, row + r, v * second);
        onnc_finish_sums(c, totals[r][v], lanes - v * ONNC_LANES);
      }
    }
  }
}

ONNC_INTERNAL void onnc_nbits_matmul(const onnc_nbits_matmul_args *args, const onnc_task *task) {
  const onnc_nbits_format format = nbits_arithmetic(args->format);
  const onnc_range columns = onnc_columns_of(task, args->n, 2 * ONNC_LANES);
  const int32_t n = columns.end - columns.begin;
  const nbits_part part = {
      .args = args,
      .kernels = format == ONNC_W4A8    ? &nbits_w4a8
                 : format == ONNC_W4A16 ? &nbits_w4a16
                                        : &nbits_w8a16,
      .scratch = task->scratch,
      .c = onnc_results_at(&args->output, &args->epilogue, (onnc_index){0}),
      .blocks = args->k / ONNC_NBITS_BLOCK,
      .end = columns.end,
  };
  for (int32_t row = 0; row < args->m && n > 0; row += NBITS_MC) {
    const onnc_range rows = {row, onnc_min(row + NBITS_MC, args->m)};
    if (args->m <= NBITS_FEW_ROWS) {
      const int32_t apart = onnc_stream_columns(n, nbits_streams(format), ONNC_LANES);
      nbits_splat(part.scratch, args->a, args->m * part.blocks,
                  nbits_words(format) * nbits_fields(format));
      for (int32_t column = columns.begin; column < columns.begin + apart; column += ONNC_LANES) {
        nbits_by_rows(&part, column, apart);
      }
    } else {
      for (int32_t column = columns.begin; column < columns.end; column += 2 * ONNC_LANES) {
        nbits_by_tiles(&part, rows, column);
      }
    }
    onnc_activate(onnc_results_from(part.c, row, columns.begin), rows.end - row, n);
  }
}
