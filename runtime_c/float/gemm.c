#include "float/gemm.h"

/* The register tile. Engines on x86-64 have 14 or 15 vector registers to give. A fused
   multiply-add needs none for its product, which leaves room for a tenth sum. */
#if ONNC_FUSED
enum { TILE_ROWS = 5, TILE_STRIPS = 2 };
#else
enum { TILE_ROWS = 3, TILE_STRIPS = 3 };
#endif
/* A single row is bound by memory, which is faster when read at several places at once. */
enum { LONE_ROW_STRIPS = 8 };

/* Cranelift needs three instructions to load a float into all lanes, so there the rows of a tile
   are spread into vectors once, ahead of all the strips that they meet. */
#ifdef ONNC_CRANELIFT
enum { SPREADS_LEFT = 1, BLOCK_DEPTH = 256, BLOCK_FLOATS = 1 << 16 };
#else
enum { SPREADS_LEFT = 0, BLOCK_DEPTH = 512, BLOCK_FLOATS = 1 << 15 };
#endif
enum { BLOCK_ROWS = 120, TURN_DEPTH = 4 };

/* A block of a product's depth and columns. Its sums start from `bias` plus `start`. */
typedef struct {
  const float *right, *bias;
  int32_t strip_step, left_row, start_row, output_row;
  int32_t columns, depth;
  bool clamps;
  float low, high;
} gemm_block;

typedef struct {
  const float *left, *start;
  float *output;
} gemm_rows;

/* `rows` x `strips` sums held in registers. Only a lone strip may have fewer than four lanes. */
ONNC_INLINE void gemm_tile(const gemm_block *block, gemm_rows at, int32_t column, const int rows,
                           const int strips, int32_t lanes) {
  onnc_vector sums[TILE_ROWS][LONE_ROW_STRIPS];
  const float *left[TILE_ROWS], *right[LONE_ROW_STRIPS];
  const bool spread = SPREADS_LEFT && rows > 1;

  ONNC_UNROLLED for (int s = 0; s < strips; s++) {
    onnc_vector bias = onnc_splat(0);
    if (block->bias) bias = onnc_load_some(block->bias + column + s * ONNC_LANES, lanes);
    ONNC_UNROLLED for (int r = 0; r < rows; r++) sums[r][s] = bias;
    right[s] = block->right + (column / ONNC_LANES + s) * block->strip_step;
  }
  if (at.start) {
    ONNC_UNROLLED for (int r = 0; r < rows; r++) {
      const float *start = at.start + r * block->start_row + column;
      ONNC_OPAQUE(start);
      ONNC_UNROLLED for (int s = 0; s < strips; s++) {
        sums[r][s] += onnc_load_some(start + s * ONNC_LANES, lanes);
      }
    }
  }
  ONNC_UNROLLED for (int r = 0; r < rows; r++) left[r] =
      at.left + (spread ? 0 : r * block->left_row);

  /* The exit after each step does more than take any depth: without it, both engines move all
     the loads of a turn to its start and run out of registers. */
  ONNC_ROLLED for (int32_t remaining = block->depth; remaining > 0; remaining -= TURN_DEPTH) {
    ONNC_UNROLLED for (int r = 0; r < (spread ? 1 : rows); r++) ONNC_OPAQUE(left[r]);
    ONNC_UNROLLED for (int s = 0; s < strips; s++) ONNC_OPAQUE(right[s]);
    ONNC_UNROLLED for (int k = 0; k < TURN_DEPTH; k++) {
      onnc_vector weights[LONE_ROW_STRIPS];
      ONNC_UNROLLED for (int s = 0; s < strips; s++) {
        weights[s] = onnc_load(right[s] + k * ONNC_LANES);
      }
      ONNC_UNROLLED for (int r = 0; r < rows; r++) {
        const onnc_vector x =
            spread ? onnc_load(left[0] + (k * rows + r) * ONNC_LANES) : onnc_splat(left[r][k]);
        ONNC_UNROLLED for (int s = 0; s < strips; s++) {
          sums[r][s] = onnc_madd(x, weights[s], sums[r][s]);
        }
      }
      if (k + 1 < TURN_DEPTH && remaining == k + 1) goto summed;
    }
    ONNC_UNROLLED for (int r = 0; r < rows; r++) {
      left[r] += spread ? TURN_DEPTH * rows * ONNC_LANES : TURN_DEPTH;
    }
    ONNC_UNROLLED for (int s = 0; s < strips; s++) right[s] += TURN_DEPTH * ONNC_LANES;
  }

summed:
  if (block->clamps) {
    const onnc_vector low = onnc_splat(block->low), high = onnc_splat(block->high);
    ONNC_UNROLLED for (int r = 0; r < rows; r++) {
      ONNC_UNROLLED for (int s = 0; s < strips; s++) sums[r][s] = onnc_clamp(sums[r][s], low, high);
    }
  }
  ONNC_UNROLLED for (int r = 0; r < rows; r++) {
    float *output = at.output + r * block->output_row + column;
    ONNC_OPAQUE(output);
    ONNC_UNROLLED for (int s = 0; s < strips; s++) {
      onnc_store_some(output + s * ONNC_LANES, sums[r][s], lanes);
    }
  }
}

/* Tiles across all the columns of a block. */
ONNC_INLINE void gemm_panel(const gemm_block *block, gemm_rows at, const int rows) {
  onnc_vector spread[SPREADS_LEFT ? BLOCK_DEPTH * TILE_ROWS : 1];
  if (SPREADS_LEFT && rows > 1) {
    ONNC_ROLLED for (int32_t k = 0; k < block->depth; k++) {
      ONNC_UNROLLED for (int r = 0; r < rows; r++) {
        spread[k * rows + r] = onnc_splat(at.left[r * block->left_row + k]);
      }
    }
    at.left = (const float *)spread;
  }

  const int widest = rows == 1 ? LONE_ROW_STRIPS : TILE_STRIPS;
  int32_t column = 0, strips = block->columns / ONNC_LANES;
  /* Four strips go faster as two and two than as three and one. */
  ONNC_ROLLED for (; strips >= widest && !(widest == 3 && strips == 4); strips -= widest) {
    gemm_tile(block, at, column, rows, widest, ONNC_LANES);
    column += widest * ONNC_LANES;
  }
  ONNC_ROLLED for (; widest > 2 && strips >= 2; strips -= 2, column += 2 * ONNC_LANES) {
    gemm_tile(block, at, column, rows, 2, ONNC_LANES);
  }
  ONNC_ROLLED for (; column < block->columns; column += ONNC_LANES) {
    gemm_tile(block, at, column, rows, 1, block->columns - column);
  }
}

/* A function for each height, since V8 optimises a function only between calls of it. */
typedef void gemm_panel_function(const gemm_block *, const float *, const float *, float *);
#define GEMM_PANEL(rows)                                                                           \
  static void gemm_panel_##rows(const gemm_block *block, const float *left, const float *start,    \
                                float *output) {                                                   \
    gemm_panel(block, (gemm_rows){left, start, output}, rows);                                     \
  }
GEMM_PANEL(1)
GEMM_PANEL(2)
GEMM_PANEL(3)
#if ONNC_FUSED
GEMM_PANEL(4)
GEMM_PANEL(5)
#endif
static gemm_panel_function *const gemm_panels[TILE_ROWS] = {
    gemm_panel_1, gemm_panel_2, gemm_panel_3,
#if ONNC_FUSED
    gemm_panel_4, gemm_panel_5,
#endif
};

/* Adds the terms `terms` to every sum of a product whose part of `right` fits the cache. */
static void gemm_terms(const onnc_product *p, onnc_range terms) {
  const bool first = terms.begin == 0, last = terms.end == p->depth;
  const onnc_finish finish = p->finish;
  const gemm_block block = {
      .right = p->right + terms.begin * ONNC_LANES,
      .bias = first ? p->bias : NULL,
      .strip_step = p->depth * ONNC_LANES,
      .left_row = p->left_row,
      .start_row = first ? p->residual_row : p->output_row,
      .output_row = p->output_row,
      .columns = p->columns,
      .depth = terms.end - terms.begin,
      .clamps = last && (finish.low > -__builtin_inff() || finish.high < __builtin_inff()),
      .low = finish.low,
      .high = finish.high,
  };
  for (int32_t row = 0, rows; row < p->rows; row += rows) {
    /* A low tile has too few sums to hide the latency of each, so the last few share the rest. */
    const int32_t left = p->rows - row;
    rows = left > (TILE_ROWS - 1) * TILE_ROWS ? TILE_ROWS : onnc_even_block(left, TILE_ROWS);
    float *output = p->output + row * p->output_row;
    const float *start = first ? onnc_offset(p->residual, row * p->residual_row) : output;
    gemm_panels[rows - 1](&block, p->left + row * p->left_row + terms.begin, start, output);
    if (last && finish.activation) finish.activation(output, rows, p->output_row, p->columns);
  }
}

ONNC_INTERNAL void onnc_gemm(const onnc_product *p) {
  /* A single row meets each weight once, so there is nothing to keep in the cache. */
  if (p->rows == 1 || p->depth == 0) {
    gemm_terms(p, (onnc_range){0, p->depth});
    return;
  }
  const int32_t depth = onnc_even_block(p->depth, BLOCK_DEPTH);
  const int32_t unit = TILE_STRIPS * ONNC_LANES;
  const int32_t width = onnc_ceil_div(BLOCK_FLOATS / depth, unit) * unit;
  for (onnc_range rows = {0, 0}; rows.end < p->rows; rows.begin = rows.end) {
    rows.end = p->rows - rows.begin < 2 * BLOCK_ROWS ? p->rows : rows.begin + BLOCK_ROWS;
    for (int32_t term = 0; term < p->depth; term += depth) {
      for (int32_t column = 0; column < p->columns; column += width) {
        const onnc_range columns = {column, onnc_min(column + width, p->columns)};
        const onnc_product part = onnc_part_of(*p, rows, columns);
        gemm_terms(&part, (onnc_range){term, onnc_min(term + depth, p->depth)});
      }
    }
  }
}
