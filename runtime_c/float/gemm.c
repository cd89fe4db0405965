#include "float/gemm.h"
#include "float/lookahead.h"

/* The target gives the register tile, MR rows by NR_VECTORS vectors, and the cache blocks. */
enum {
  GEMM_MR = ONNC_GEMM_MR,
  GEMM_NR_VECTORS = ONNC_GEMM_NR / ONNC_LANES,
  PANEL = ONNC_PANEL_LANES,
  /* Up to FEW_ROWS go one or two at a time, along this many streams of panels. */
  GEMV_VECTORS = 4,
  GEMV_FEW_ROWS = 4,
  /* With this few weights one row waits for its own sums, not for memory, and takes more at once.
   */
  GEMV_CACHED_WEIGHTS = 1 << 17,
  GEMM_MAX_VECTORS = 8,
  GEMM_MC = 120,
  GEMM_UNROLL = ONNC_GEMM_UNROLL,
};

/* A block of `k` and `n`. Its sums start from `bias`. The rows' `start` is added last, or each term
   would be rounded to the size of that. */
typedef struct {
  const float *b, *bias;
  int32_t panel_stride, a_stride, start_stride, c_stride;
  int32_t n, k;
  bool clamps;
  float low, high;
  onnc_lookahead *ahead;
} gemm_block;

typedef struct {
  const float *a, *start;
  float *c;
} gemm_rows;

ONNC_INLINE void gemm_store(const gemm_block *block, gemm_rows at,
                            onnc_vf32 sums[][GEMM_MAX_VECTORS], int32_t column, int32_t apart,
                            const int mr, const int vectors, const int32_t *lanes) {
  if (block->clamps) {
    const onnc_vf32 low = onnc_splat(block->low), high = onnc_splat(block->high);
    ONNC_UNROLLED for (int r = 0; r < mr; r++) {
      ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
        sums[r][v] = onnc_clamp(sums[r][v], low, high);
      }
    }
  }
  ONNC_UNROLLED for (int r = 0; r < mr; r++) {
    float *c = at.c + r * block->c_stride + column;
    ONNC_OPAQUE(c);
    ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
      onnc_store_partial(c + v * apart, sums[r][v], lanes[v]);
    }
  }
}

/* The micro-kernel: `mr` x `vectors` sums in registers, whose columns lie `apart`. The last vector
   has only `last_lanes`. */
ONNC_INLINE void gemm_tile(const gemm_block *block, gemm_rows at, int32_t column, int32_t apart,
                           const int mr, const int vectors, int32_t last_lanes, const bool splatted,
                           const bool looks_ahead) {
  onnc_vf32 sums[GEMM_MR][GEMM_MAX_VECTORS];
  const float *a[GEMM_MR], *b[GEMM_MAX_VECTORS];
  int32_t lanes[GEMM_MAX_VECTORS];

  ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
    lanes[v] = v == vectors - 1 ? last_lanes : ONNC_LANES;
    onnc_vf32 bias = onnc_splat(0);
    if (block->bias) bias = onnc_load_partial(block->bias + column + v * apart, lanes[v]);
    ONNC_UNROLLED for (int r = 0; r < mr; r++) sums[r][v] = bias;
    b[v] = block->b + (column / PANEL + v * (apart / PANEL)) * block->panel_stride;
  }
  ONNC_UNROLLED for (int r = 0; r < mr; r++) a[r] = at.a + (splatted ? 0 : r * block->a_stride);

  const char *ahead = looks_ahead ? block->ahead->at : NULL;
  const int32_t step = looks_ahead ? block->ahead->step : 0;

  /* The exit after each term does more than take any K: without it, both engines move all the
     loads of an iteration to its start and run out of registers. */
  ONNC_ROLLED for (int32_t remaining = block->k; remaining > 0; remaining -= GEMM_UNROLL) {
    ONNC_UNROLLED for (int r = 0; r < (splatted ? 1 : mr); r++) ONNC_OPAQUE(a[r]);
    ONNC_UNROLLED for (int v = 0; v < vectors; v++) ONNC_OPAQUE(b[v]);
    if (looks_ahead) onnc_prefetch(ahead), ahead += step;
    ONNC_UNROLLED for (int k = 0; k < GEMM_UNROLL; k++) {
      onnc_vf32 weights[GEMM_MAX_VECTORS];
      ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
        weights[v] = onnc_load_panels(b[v] + k * PANEL, lanes[v] > PANEL ? block->panel_stride : 0);
      }
      ONNC_UNROLLED for (int r = 0; r < mr; r++) {
        const onnc_vf32 x =
            splatted ? onnc_load(a[0] + (k * mr + r) * ONNC_LANES) : onnc_splat(a[r][k]);
        ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
          sums[r][v] = onnc_tile_madd(x, weights[v], sums[r][v], splatted && r == mr - 1);
        }
      }
      if (k + 1 < GEMM_UNROLL && remaining == k + 1) goto summed;
    }
    ONNC_UNROLLED for (int r = 0; r < mr; r++) {
      a[r] += splatted ? GEMM_UNROLL * mr * ONNC_LANES : GEMM_UNROLL;
    }
    ONNC_UNROLLED for (int v = 0; v < vectors; v++) b[v] += GEMM_UNROLL * PANEL;
  }

summed:
  if (looks_ahead) onnc_look_on(block->ahead, ahead);
  if (at.start) {
    ONNC_UNROLLED for (int r = 0; r < mr; r++) {
      const float *start = at.start + r * block->start_stride + column;
      ONNC_OPAQUE(start);
      ONNC_UNROLLED for (int v = 0; v < vectors; v++) {
        sums[r][v] += onnc_load_partial(start + v * apart, lanes[v]);
      }
    }
    /* Where the two ways meet before their stores, Cranelift spills sums inside the loop. */
    if (splatted) {
      gemm_store(block, at, sums, column, apart, mr, vectors, lanes);
      return;
    }
  }
  gemm_store(block, at, sums, column, apart, mr, vectors, lanes);
}

ONNC_INLINE void gemm_splat_rows(onnc_vf32 *to, const float *a, int32_t stride, int32_t k,
                                 const int mr) {
  ONNC_ROLLED for (; k >= ONNC_LANES; k -= ONNC_LANES, a += ONNC_LANES, to += ONNC_LANES * mr) {
    ONNC_OPAQUE(to);
    ONNC_UNROLLED for (int r = 0; r < mr; r++) {
      const float *row = a + r * stride;
      ONNC_OPAQUE(row);
      ONNC_UNROLLED for (int i = 0; i < ONNC_LANES; i++) to[i * mr + r] = onnc_splat(row[i]);
    }
  }
  ONNC_ROLLED for (; k > 0; k--, a++, to += mr) {
    ONNC_UNROLLED for (int r = 0; r < mr; r++) to[r] = onnc_splat(a[r * stride]);
  }
}

/* Tiles of `mr` rows, across all the columns of a block. */
ONNC_INLINE void gemm_tiles(const gemm_block *block, gemm_rows at, const int mr) {
  const bool splats = ONNC_GEMM_SPLATS_A && mr > 1;
  onnc_vf32 splatted[ONNC_GEMM_SPLATS_A ? ONNC_GEMM_KC * GEMM_MR : 1]
      __attribute__((aligned(ONNC_VECTOR_BYTES)));
  if (splats) {
    gemm_splat_rows(splatted, at.a, block->a_stride, block->k, mr);
    at.a = (const float *)splatted;
  }

  const int widest = mr == 1 ? GEMM_MAX_VECTORS : GEMM_NR_VECTORS;
  int32_t column = 0, panels = block->n / ONNC_LANES;
  /* Four panels go faster as two and two than as three and one. */
  ONNC_ROLLED for (; panels >= widest && !(widest == 3 && panels == 4); panels -= widest) {
    if (ONNC_LOOKS_AHEAD && mr > 2 && mr >= GEMM_MR - 2 && block->ahead->step) {
      gemm_tile(block, at, column, ONNC_LANES, mr, widest, ONNC_LANES, splats, true);
    } else {
      gemm_tile(block, at, column, ONNC_LANES, mr, widest, ONNC_LANES, splats, false);
    }
    column += widest * ONNC_LANES;
  }
  ONNC_ROLLED for (; widest > 2 && panels >= 2; panels -= 2, column += 2 * ONNC_LANES) {
    gemm_tile(block, at, column, ONNC_LANES, mr, 2, ONNC_LANES, splats, false);
  }
  /* Wide vectors often leave three panels, and a tile of one vector would wait for its loads. */
  if (ONNC_LANES > PANEL && block->n - column > ONNC_LANES) {
    gemm_tile(block, at, column, ONNC_LANES, mr, 2, block->n - column - ONNC_LANES, splats, false);
    return;
  }
  ONNC_ROLLED for (; column < block->n; column += ONNC_LANES) {
    gemm_tile(block, at, column, ONNC_LANES, mr, 1, block->n - column, splats, false);
  }
}

/* A function for each height, since V8 optimises a function only between calls of it. */
typedef void gemm_function(const gemm_block *block, const float *a, const float *start, float *c);
#define GEMM_HEIGHTS(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
#define GEMM_DEFINE(mr)                                                                            \
  __attribute__((unused)) static void gemm_##mr(const gemm_block *block, const float *a,           \
                                                const float *start, float *c) {                    \
    if (mr <= GEMM_MR) gemm_tiles(block, (gemm_rows){a, start, c}, mr);                            \
  }
#define GEMM_ENTRY(mr) mr <= GEMM_MR ? gemm_##mr : NULL,
GEMM_HEIGHTS(GEMM_DEFINE)
static gemm_function *const gemm_functions[] = {GEMM_HEIGHTS(GEMM_ENTRY)};
_Static_assert(GEMM_MR <= sizeof gemm_functions / sizeof *gemm_functions, "add heights");

ONNC_NOINLINE void gemm_along_streams(const gemm_block *block, const gemm_rows *first, int32_t m,
                                      int32_t column, int32_t apart) {
  gemm_rows at = *first;
  ONNC_ROLLED for (; m >= 2; m -= 2) {
    gemm_tile(block, at, column, apart, 2, GEMV_VECTORS, ONNC_LANES, false, false);
    at = (gemm_rows){at.a + 2 * block->a_stride, onnc_advance(at.start, 2 * block->start_stride),
                     at.c + 2 * block->c_stride};
  }
  if (m) gemm_tile(block, at, column, apart, 1, GEMV_VECTORS, ONNC_LANES, false, false);
}

static gemm_block gemm_block_of(const onnc_gemm_args *args, onnc_range columns, onnc_range terms) {
  const bool first = terms.begin == 0, last = terms.end == args->k;
  const onnc_epilogue *epilogue = args->c.epilogue;
  return (gemm_block){
      .b = args->b + columns.begin * args->k + terms.begin * PANEL,
      .bias = first ? onnc_advance(args->c.bias, columns.begin) : NULL,
      .panel_stride = args->k * PANEL,
      .a_stride = args->a_stride,
      .start_stride = first ? epilogue->residual.row_stride : args->c.row_stride,
      .c_stride = args->c.row_stride,
      .n = columns.end - columns.begin,
      .k = terms.end - terms.begin,
      .clamps = last && (epilogue->low > -__builtin_inff() || epilogue->high < __builtin_inff()),
      .low = epilogue->low,
      .high = epilogue->high,
  };
}

/* Few rows meet each weight at once, so there is nothing to keep in the cache. K is cut all the
   same, since a row's results must not depend on how many others a task has. */
static void gemm_stream(const onnc_gemm_args *args, int32_t n, int32_t kc) {
  const int32_t apart = n / GEMV_VECTORS;
  for (int32_t column = 0; column < apart; column += ONNC_LANES) {
    for (int32_t term = 0; term == 0 || term < args->k; term += kc) {
      const onnc_range terms = {term, onnc_min(term + kc, args->k)};
      const gemm_block block = gemm_block_of(args, (onnc_range){0, n}, terms);
      const gemm_rows all = {args->a + term, term ? args->c.data : args->c.residual, args->c.data};
      gemm_along_streams(&block, &all, args->m, column, apart);
    }
  }
  onnc_activate(args->c, args->m, n);
}

/* Adds `terms` to the sums of some rows, in columns whose part of `b` fits the cache. */
static void gemm_add_terms(const onnc_gemm_args *args, onnc_range rows, onnc_range columns,
                           onnc_range terms, int32_t nc, onnc_floats next) {
  onnc_lookahead ahead =
      onnc_lookahead_of(args, next, rows.end - rows.begin, columns, terms, nc, GEMM_UNROLL);
  gemm_block block = gemm_block_of(args, columns, terms);
  block.ahead = &ahead;
  for (int32_t row = rows.begin, mr; row < rows.end; row += mr) {
    /* A low tile has too few sums to hide the latency of each, so the last few are evened out. */
    const int32_t remaining = rows.end - row;
    mr = remaining > (GEMM_MR - 1) * GEMM_MR ? GEMM_MR : onnc_even_block(remaining, GEMM_MR);
    const onnc_results c = onnc_results_from(args->c, row, columns.begin);
    const float *a = args->a + row * args->a_stride + terms.begin;
    gemm_functions[mr - 1](&block, a, terms.begin ? c.data : c.residual, c.data);
    if (terms.end == args->k) onnc_activate(c, mr, block.n);
  }
}

ONNC_INTERNAL void onnc_gemm_before(const onnc_gemm_args *args, onnc_floats next) {
  const int32_t m = args->m, n = args->n, k = args->k;
  const int32_t kc = onnc_even_block(onnc_max(k, 1), ONNC_GEMM_KC);
  const bool streams = m == 1 ? n > GEMV_CACHED_WEIGHTS / onnc_max(k, 1) : m <= GEMV_FEW_ROWS;
  const int32_t streamed = streams ? n - n % (GEMV_VECTORS * ONNC_LANES) : 0;
  if (streamed) gemm_stream(args, streamed, kc);
  const int32_t nc =
      m == 1 ? n : onnc_ceil_div(ONNC_GEMM_BLOCK_FLOATS / kc, ONNC_GEMM_NR) * ONNC_GEMM_NR;
  for (onnc_range rows = {0, 0}; rows.end < m; rows.begin = rows.end) {
    rows.end = m - rows.begin < 2 * GEMM_MC ? m : rows.begin + GEMM_MC;
    for (int32_t term = 0; term == 0 || term < k; term += kc) {
      for (int32_t column = streamed; column < n; column += nc) {
        gemm_add_terms(args, rows, (onnc_range){column, onnc_min(column + nc, n)},
                       (onnc_range){term, onnc_min(term + kc, k)}, nc, next);
      }
    }
  }
}
