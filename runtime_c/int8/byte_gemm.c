#include "int8/byte_gemm.h"

/* Tests set this, to run the same code on any processor. */
#ifndef ONNC_SPLITS_ROWS
#define ONNC_SPLITS_ROWS ONNC_HAS_BYTE_DOT
#endif

/* A register tile is half a panel wide, and takes an octet of terms, or two quads, in a step. */
enum { BYTE_MR = ONNC_INT8_MR + 1, BYTE_VECTORS = ONNC_WIDENED / 2, BYTE_UNROLL = 4 };
enum { OCTET = 8, OCTET_VECTORS = 2 * BYTE_VECTORS, CODES = 128 };
/* With fewer, a tile takes longer to start and store than the dot product of bytes saves. */
enum { MIN_TERMS = 32 };
/* The vectors that are searched for outliers at a time. */
enum { SPLIT_VECTORS = 64 };
/* Bytes times codes that add up to no more than this fit 16 bits. */
enum { MAX_CODE_SUM = 256 };
/* Cycles: to make a vector of codes; to find an outlier, and to multiply it with a panel; and what
   16 codes save in each panel. */
enum { SPLIT_CYCLES = 4, FIND_CYCLES = 12, ADD_CYCLES = 7, OCTETS_SAVE = 8, QUADS_SAVE = 5 };

/* A `pair` of values, and where its row of sums and its weights lie, in bytes. */
typedef struct onnc_outlier {
  int32_t sums, weights, pair;
} byte_outlier;

/* A vector of codes with outliers, which have the bit of their first lane set. */
typedef struct {
  int32_t first;
  uint64_t lanes;
} byte_marks;

ONNC_INLINE onnc_vi16 byte_constant(int16_t value) {
  onnc_vi16 constant = onnc_splat_i16(value);
  ONNC_OPAQUE(constant);
  return constant;
}

/* Outliers get the code 0. Returns the end of `marks`. */
ONNC_INLINE byte_marks *byte_encode(uint8_t *codes, const int16_t *a, onnc_range values,
                                    int32_t low, byte_marks *marks, const bool limits_sums) {
  const onnc_vu16 lowest = (onnc_vu16)onnc_splat_i16(low),
                  outside = (onnc_vu16)byte_constant(CODES);
  const onnc_vi16 tops = byte_constant(CODES * -255), ones = byte_constant(0x101);
  const onnc_vi16 none = byte_constant(0), limit = byte_constant(MAX_CODE_SUM + 1);
  ONNC_ROLLED for (int32_t i = values.begin; i < values.end; i += ONNC_VECTOR_BYTES) {
    const onnc_vu16 *from = (const onnc_vu16 *)(a + i);
    ONNC_OPAQUE(from);
    const onnc_vi16 pairs =
        (onnc_vi16)onnc_narrow_i16((onnc_vi16)ONNC_LANE_MIN(from[0] - lowest, outside),
                                   (onnc_vi16)ONNC_LANE_MIN(from[1] - lowest, outside));
    onnc_vi16 kept = (pairs & tops) == none;
    if (limits_sums) {
      const onnc_vi16 sums = onnc_byte_dot((onnc_vu8)ones, (onnc_vu8)(pairs & kept));
      kept &= sums + (onnc_vi16)((onnc_vu64)sums << 32) < limit;
    }
    *(onnc_vi16 *)(codes + i) = pairs & kept;
    /* A branch here would often be mispredicted. */
    const uint64_t lanes = ~onnc_top_bits((onnc_vu8)kept) & UINT64_MAX / 3 >> (64 - sizeof kept);
    *marks = (byte_marks){i, lanes};
    marks += lanes != 0;
  }
  return marks;
}

ONNC_NOINLINE bool byte_split(onnc_byte_rows *rows, const int16_t *a, onnc_range values,
                              const byte_outlier *limit) {
  byte_marks marks[SPLIT_VECTORS];
  const uint32_t k = 2 * rows->pairs, low = rows->low;
  const byte_marks *end = rows->is_light ? byte_encode(rows->codes, a, values, low, marks, true)
                                         : byte_encode(rows->codes, a, values, low, marks, false);
  byte_outlier *next = rows->outliers_end;
  ONNC_ROLLED for (byte_marks *mark = marks; mark < end; mark += mark->lanes == 0) {
    const uint32_t at = mark->first + __builtin_ctzll(mark->lanes), row = at / k;
    mark->lanes &= mark->lanes - 1;
    if (at >= (uint32_t)values.end) break;
    if (next == limit) return false;
    *next++ =
        (byte_outlier){row * sizeof(onnc_vi32[ONNC_WIDENED]), (at - row * k) * ONNC_INT8_PANEL,
                       (uint16_t)(a[at] - low) | (uint32_t)(a[at + 1] - low) << 16};
  }
  rows->outliers_end = next;
  return true;
}

ONNC_INTERNAL bool onnc_split_rows(onnc_byte_rows *rows, const onnc_int8_gemm_args *args,
                                   int32_t zero_point, int32_t panels, bool lists_heavy,
                                   void *scratch) {
  if (!ONNC_SPLITS_ROWS || 2 * args->pairs < MIN_TERMS) return false;
  const int32_t k = 2 * args->pairs, count = args->m * k, octets = onnc_ceil_div(k, OCTET);
  const int32_t vectors = onnc_ceil_div(count, ONNC_VECTOR_BYTES);
  const int32_t low = onnc_min(onnc_max(-CODES / 2, -zero_point), CODES - zero_point);
  /* After a Relu and the like, most codes are small. */
  const bool is_light = !lists_heavy && k % OCTET == 0 && -low < CODES / 8;
  *rows = (onnc_byte_rows){args->m, args->pairs, low, is_light, .sums = scratch};
  rows->quads = (onnc_vu8 *)(rows->sums + args->m * ONNC_WIDENED);
  rows->codes = (uint8_t *)(rows->quads + 2 * octets * OCTET_VECTORS);
  rows->outliers = (byte_outlier *)((onnc_vu8 *)rows->codes + vectors + 2 + k / ONNC_VECTOR_BYTES);
  rows->outliers_end = rows->outliers;

  const int64_t saved = (lists_heavy || is_light ? OCTETS_SAVE : QUADS_SAVE) * ONNC_LANES / 4;
  const int32_t most =
      (int32_t)(vectors * (saved * panels - SPLIT_CYCLES) / (ADD_CYCLES * panels + FIND_CYCLES));
  const byte_outlier *limit = rows->outliers + onnc_min(most, count / sizeof(byte_outlier));
  for (onnc_range values = {0, 0}; values.end < count; values.begin = values.end) {
    values.end = onnc_min(values.begin + SPLIT_VECTORS * ONNC_VECTOR_BYTES, count);
    if (!byte_split(rows, args->a, values, limit)) return false;
  }
  /* One more row stands for zeros. Its sums are what `low` adds to those of every other. */
  onnc_fill_u8(rows->codes + count, (uint8_t)-low, octets * OCTET);
  return true;
}

/* Half a panel's columns, from two of its pairs of rows to one quad, with zeros beyond its end. */
ONNC_INLINE void byte_quad(onnc_vu8 quad[BYTE_VECTORS], const onnc_vu16 *half, int32_t pair,
                           int32_t pairs) {
  const onnc_vu16 none = {0};
  onnc_zip_pairs(quad, pair < pairs ? half[2 * pair] : none,
                 pair + 1 < pairs ? half[2 * pair + 2] : none);
}

/* To `quads[half][term / 4][column][term % 4]`. */
ONNC_NOINLINE void byte_repack(onnc_vu8 *quads, const onnc_vu16 *panel, int32_t pairs) {
  onnc_vu8 *right = quads + onnc_ceil_div(pairs, 4) * OCTET_VECTORS;
  ONNC_ROLLED for (; pairs >= 4; pairs -= 4) {
    ONNC_OPAQUE(panel);
    ONNC_OPAQUE(quads);
    ONNC_OPAQUE(right);
    ONNC_UNROLLED for (int q = 0; q < 2; q++) {
      onnc_zip_pairs(quads + q * BYTE_VECTORS, panel[4 * q], panel[4 * q + 2]);
      onnc_zip_pairs(right + q * BYTE_VECTORS, panel[4 * q + 1], panel[4 * q + 3]);
    }
    panel += 8, quads += OCTET_VECTORS, right += OCTET_VECTORS;
  }
  ONNC_ROLLED for (int q = 0; pairs > 0 && q < 2; q++) {
    byte_quad(quads + q * BYTE_VECTORS, panel, 2 * q, pairs);
    byte_quad(right + q * BYTE_VECTORS, panel + 1, 2 * q, pairs);
  }
}

ONNC_INLINE onnc_vu8 byte_splat(const uint8_t *codes) {
  typedef int32_t unaligned __attribute__((aligned(1), may_alias));
  return (onnc_vu8)onnc_splat_i32(*(const unaligned *)codes);
}

/* Rows of codes times half a panel. A row's last octet may reach into the next, at weights of 0. */
typedef struct {
  const uint8_t *codes;
  const onnc_vu8 *quads;
  onnc_vi32 *sums;
  int32_t m, k;
  onnc_readahead ahead;
  onnc_vi32 start[BYTE_VECTORS];
} byte_block;

ONNC_INLINE void byte_tile(const byte_block *block, const uint8_t *first, onnc_vi32 *to,
                           onnc_readahead *ahead, onnc_vi16 ones, const int mr,
                           const bool sums_quads) {
  onnc_vi32 sums[BYTE_MR][BYTE_VECTORS];
  const uint8_t *a[BYTE_MR];
  const onnc_vu8 *b = block->quads;
  ONNC_UNROLLED for (int r = 0; r < mr; r++) {
    ONNC_UNROLLED for (int v = 0; v < BYTE_VECTORS; v++) sums[r][v] = block->start[v];
    a[r] = first + r * block->k;
  }
  /* float/gemm.c says why there is an exit after each step. */
  ONNC_ROLLED for (int32_t remaining = block->k; remaining > 0; remaining -= BYTE_UNROLL * OCTET) {
    onnc_read_ahead(ahead);
    ONNC_OPAQUE(b);
    ONNC_UNROLLED for (int r = 0; r < mr; r++) ONNC_OPAQUE(a[r]);
    ONNC_UNROLLED for (int step = 0; step < BYTE_UNROLL; step++) {
      onnc_vu8 weights[OCTET_VECTORS];
      ONNC_UNROLLED for (int v = 0; v < OCTET_VECTORS; v++) weights[v] =
          b[step * OCTET_VECTORS + v];
      ONNC_UNROLLED for (int r = 0; r < mr; r++) {
        onnc_vi16 early[BYTE_VECTORS];
        const onnc_vu8 x = byte_splat(a[r] + step * OCTET);
        ONNC_UNROLLED for (int v = 0; v < BYTE_VECTORS; v++) {
          early[v] = onnc_byte_dot(weights[v], x);
          if (!sums_quads) sums[r][v] += onnc_dot(early[v], ones);
        }
        const onnc_vu8 y = byte_splat(a[r] + step * OCTET + 4);
        ONNC_UNROLLED for (int v = 0; v < BYTE_VECTORS; v++) {
          const onnc_vi16 late = onnc_byte_dot(weights[BYTE_VECTORS + v], y);
          sums[r][v] += onnc_dot(sums_quads ? early[v] + late : late, ones);
        }
      }
      if (step + 1 < BYTE_UNROLL && remaining <= (step + 1) * OCTET) goto summed;
    }
    ONNC_UNROLLED for (int r = 0; r < mr; r++) a[r] += BYTE_UNROLL * OCTET;
    b += BYTE_UNROLL * OCTET_VECTORS;
  }

summed:
  ONNC_OPAQUE(to);
  ONNC_UNROLLED for (int r = 0; r < mr; r++) {
    ONNC_UNROLLED for (int v = 0; v < BYTE_VECTORS; v++) to[r * ONNC_WIDENED + v] = sums[r][v];
  }
}

ONNC_INLINE void byte_tiles(byte_block *block, const bool sums_quads) {
  const onnc_vi16 ones = byte_constant(1);
  const uint8_t *a = block->codes;
  onnc_vi32 *to = block->sums;
  onnc_readahead ahead = block->ahead;
  int32_t m = block->m;
  ONNC_ROLLED for (; m >= BYTE_MR; m -= BYTE_MR) {
    byte_tile(block, a, to, &ahead, ones, BYTE_MR, sums_quads);
    a += BYTE_MR * block->k, to += BYTE_MR * ONNC_WIDENED;
  }
  ONNC_ROLLED for (; m > 0; m--, a += block->k, to += ONNC_WIDENED) {
    byte_tile(block, a, to, &ahead, ones, 1, sums_quads);
  }
  block->ahead = ahead;
}

ONNC_NOINLINE void byte_tiles_by_octets(byte_block *block) { byte_tiles(block, true); }
ONNC_NOINLINE void byte_tiles_by_quads(byte_block *block) { byte_tiles(block, false); }

/* The later quad of a heavy octet, in its place among the rows' `quads`. */
ONNC_INLINE onnc_vu8 *byte_heavy_quad(const onnc_byte_rows *rows, uint32_t heavy) {
  const int32_t half = heavy / BYTE_VECTORS % 2, octets = onnc_ceil_div(rows->pairs, 4);
  const int32_t octet = half * octets + heavy / ONNC_WIDENED;
  return rows->quads + octet * OCTET_VECTORS + BYTE_VECTORS + heavy % BYTE_VECTORS;
}

ONNC_NOINLINE void byte_add_heavy(const onnc_byte_rows *rows, const onnc_vu16 *panel,
                                  uint32_t heavy) {
  const int32_t octet = heavy / ONNC_WIDENED, v = heavy % ONNC_WIDENED, k = 2 * rows->pairs;
  onnc_vu8 quad[BYTE_VECTORS];
  byte_quad(quad, panel + v / BYTE_VECTORS, 4 * octet + 2, rows->pairs);
  const onnc_vu8 weights = v % BYTE_VECTORS ? quad[1] : quad[0];
  const onnc_vi16 ones = byte_constant(1);
  const onnc_vi16 zeros = onnc_byte_dot(weights, onnc_splat_u8((uint8_t)-rows->low));
  const onnc_vi32 excess = onnc_dot(zeros, ones);
  const uint8_t *a = rows->codes + octet * OCTET + 4;
  onnc_vi32 *sums = rows->sums + v;
  ONNC_ROLLED for (int32_t m = rows->m; m > 0; m--, a += k, sums += ONNC_WIDENED) {
    *sums += onnc_dot(onnc_byte_dot(weights, byte_splat(a)), ones) - excess;
  }
}

ONNC_NOINLINE void byte_add_outliers(const onnc_byte_rows *rows, const int8_t *panel) {
  const byte_outlier *outlier = rows->outliers, *end = rows->outliers_end;
  char *const first = (char *)rows->sums;
  ONNC_ROLLED for (; outlier < end; outlier++) {
    ONNC_OPAQUE(outlier);
    onnc_vi32 *sums = (onnc_vi32 *)(first + outlier->sums);
    const int8_t *weights = panel + outlier->weights;
    const onnc_vi16 pair = (onnc_vi16)onnc_splat_i32(outlier->pair);
    ONNC_OPAQUE(sums);
    ONNC_OPAQUE(weights);
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
      sums[v] += onnc_dot(pair, onnc_load_i8_as_i16(weights + v * ONNC_I16_LANES));
    }
  }
}

ONNC_NOINLINE void byte_add_shifts(onnc_vi32 *sums, const onnc_int8_gemm_args *args) {
  onnc_vi32 shifts[ONNC_WIDENED];
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) shifts[v] = args->shifts[v];
  const int32_t *row_sum = args->row_sums, *end = row_sum + args->m;
  ONNC_ROLLED for (; row_sum < end; row_sum++, sums += ONNC_WIDENED) {
    const onnc_vi32 factor = onnc_splat_i32(*row_sum);
    ONNC_OPAQUE(sums);
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) sums[v] += shifts[v] * factor;
  }
}

ONNC_INTERNAL void onnc_byte_gemm(const onnc_byte_rows *rows, const onnc_int8_gemm_args *args,
                                  const onnc_vi32 *offset, const int32_t *heavy,
                                  int32_t heavy_count) {
  if (!ONNC_SPLITS_ROWS) return;
  const int32_t m = rows->m, k = 2 * rows->pairs, octets = onnc_ceil_div(k, OCTET);
  void (*const multiply)(byte_block *) =
      heavy || rows->is_light ? byte_tiles_by_octets : byte_tiles_by_quads;
  byte_repack(rows->quads, args->panel, rows->pairs);
  for (int32_t i = 0; i < heavy_count; i++) *byte_heavy_quad(rows, heavy[i]) = onnc_splat_u8(0);

  const int32_t turns = 2 * (m / BYTE_MR + m % BYTE_MR + 1) * onnc_ceil_div(octets, BYTE_UNROLL);
  byte_block block = {.k = k, .ahead = onnc_readahead_of(args, turns)};
  for (int32_t half = 0; half < 2; half++) {
    block.quads = rows->quads + half * octets * OCTET_VECTORS;
    block.sums = rows->sums + half * BYTE_VECTORS;
    ONNC_UNROLLED for (int v = 0; v < BYTE_VECTORS; v++) block.start[v] =
        offset[half * BYTE_VECTORS + v];
    if (rows->low) {
      block.codes = rows->codes + m * k, block.m = 1;
      multiply(&block);
      ONNC_UNROLLED for (int v = 0; v < BYTE_VECTORS; v++) block.start[v] -=
          block.sums[v] - block.start[v];
    }
    block.codes = rows->codes, block.m = m;
    multiply(&block);
  }
  for (int32_t i = 0; i < heavy_count; i++) byte_add_heavy(rows, args->panel, heavy[i]);
  byte_add_outliers(rows, args->panel);
  if (args->shifts) byte_add_shifts(rows->sums, args);
}
