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

/* Copies `lines` of `length` floats. They should run the way in which the source lies. */
ONNC_INLINE void matmul_gather(float *to, int32_t to_line, int32_t to_step, const float *from,
                               int32_t from_line, int32_t from_step, int32_t lines,
                               int32_t length) {
  ONNC_ROLLED for (int32_t line = 0; line < lines; line++, to += to_line, from += from_line) {
    ONNC_ROLLED for (int32_t i = 0; i < length; i++) to[i * to_step] = from[i * from_step];
  }
}

/* Puts the left side of `part` into `staged` as dense rows, through the prologue if any. */
static void matmul_stage(const onnc_matmul_args *args, int32_t index, onnc_product *part,
                         float *staged) {
  const float *scale = onnc_matrix(&args->prologue.scale, args->batch, index);
  const float *shift = onnc_matrix(&args->prologue.shift, args->batch, index);
  const int32_t depth = args->depth;
  if (scale) {
    for (int32_t row = 0; row < part->rows; row++) {
      matmul_apply_prologue(staged + row * depth, part->left + row * part->left_row, scale, shift,
                            args->prologue.low, depth);
    }
  } else if (part->left_row == 1) {
    matmul_gather(staged, 1, depth, part->left, args->left.column, 1, depth, part->rows);
  } else {
    matmul_gather(staged, depth, 1, part->left, part->left_row, args->left.column, part->rows,
                  depth);
  }
  part->left = staged;
  part->left_row = depth;
}

ONNC_INTERNAL void onnc_matmul(const onnc_matmul_args *args, const onnc_task *task) {
  const int32_t *grid = args->batch;
  const onnc_portion mine = onnc_portion_of(task, grid[0] * grid[1], args->rows, args->columns);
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
      if (args->staged_rows) matmul_stage(args, index, &part, task->scratch);
      onnc_gemm(&part);
    }
  }
}
