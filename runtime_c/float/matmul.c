#include "float/gemm.h"

static void matmul_apply_prologue(float *to, const float *from, const float *scale,
                                  const float *shift, float low, int32_t depth) {
  const onnc_vector bound = onnc_splat(low);
  int32_t k = 0;
  ONNC_ROLLED for (; k + ONNC_LANES <= depth; k += ONNC_LANES) {
    const onnc_vector x =
        onnc_madd(onnc_load(from + k), onnc_load(scale + k), onnc_load(shift + k));
    onnc_store(to + k, onnc_at_least(x, bound));
  }
  ONNC_ROLLED for (; k < depth; k++) {
    const float x = from[k] * scale[k] + shift[k];
    to[k] = x < low ? low : x;
  }
}

/* Puts the left side of `part` into `staged` as dense rows, through the prologue if any. */
static void matmul_stage(const onnc_matmul_args *args, int32_t index, onnc_product *part,
                         float *staged) {
  const float *scale = onnc_matrix(&args->prologue.scale, args->batch, index);
  const float *shift = onnc_matrix(&args->prologue.shift, args->batch, index);
  const int32_t depth = args->depth, column = args->left.column;
  for (int32_t row = 0; row < part->rows; row++) {
    const float *from = part->left + row * part->left_row;
    float *to = staged + row * depth;
    if (scale) {
      matmul_apply_prologue(to, from, scale, shift, args->prologue.low, depth);
    } else {
      ONNC_ROLLED for (int32_t k = 0; k < depth; k++) to[k] = from[k * column];
    }
  }
  part->left = staged;
  part->left_row = depth;
}

ONNC_INTERNAL void onnc_matmul(const onnc_matmul_args *args, const onnc_share *share) {
  const int32_t *grid = args->batch;
  const onnc_portion mine = onnc_portion_of(share, grid[0] * grid[1], args->rows, args->columns);
  for (int32_t index = mine.products.begin; index < mine.products.end; index++) {
    const onnc_product whole = {
        .left = onnc_matrix(&args->left, grid, index),
        .right = onnc_matrix(&args->right, grid, index),
        .bias = onnc_matrix(&args->bias, grid, index),
        .residual = onnc_matrix(&args->residual, grid, index),
        .output = onnc_matrix(&args->output, grid, index),
        .left_row = args->left.row,
        .residual_row = args->residual.row,
        .output_row = args->output.row,
        .depth = args->depth,
        .finish = args->finish,
    };
    for (onnc_range rows = mine.rows; rows.begin < mine.rows.end; rows.begin = rows.end) {
      const int32_t left = mine.rows.end - rows.begin;
      rows.end = rows.begin + (args->staged_rows ? onnc_even_block(left, args->staged_rows) : left);
      onnc_product part = onnc_part_of(whole, rows, mine.columns);
      if (args->staged_rows) matmul_stage(args, index, &part, share->scratch);
      onnc_gemm(&part);
    }
  }
}
