/* The matrix product under every float kernel. */
#ifndef ONNC_GEMM_H
#define ONNC_GEMM_H

#include "float/kernels.h"
#include "float/vector.h"
#include "portion.h"

/* output = finish(bias + residual + left @ right), each sum taken in the order of its terms.

   `right` is in strips: columns 4s..4s+3 are `depth` vectors in a row, and the last strip is
   filled up with zeros. Register tiles of any width can read that, so all engines share one
   weight file. `bias` and `residual` may be NULL, and `residual` may be `output` itself. */
typedef struct {
  const float *left, *right, *bias, *residual;
  float *output;
  int32_t left_row, residual_row, output_row;
  int32_t rows, columns, depth;
  onnc_finish finish;
} onnc_product;

ONNC_INTERNAL void onnc_gemm(const onnc_product *product);

ONNC_INLINE int32_t onnc_strip_floats(int32_t depth, int32_t columns) {
  return onnc_ceil_div(columns, ONNC_LANES) * ONNC_LANES * depth;
}

/* The part of a product that gives these results. `columns` begins at a strip. */
ONNC_INLINE onnc_product onnc_part_of(onnc_product p, onnc_range rows, onnc_range columns) {
  p.left += rows.begin * p.left_row;
  p.right += columns.begin * p.depth;
  p.bias = onnc_offset(p.bias, columns.begin);
  p.residual = onnc_offset(p.residual, rows.begin * p.residual_row + columns.begin);
  p.output += rows.begin * p.output_row + columns.begin;
  p.rows = rows.end - rows.begin;
  p.columns = columns.end - columns.begin;
  return p;
}

ONNC_INLINE onnc_portion onnc_portion_of(const onnc_task *task, int32_t count, int32_t rows,
                                         int32_t columns) {
  return onnc_portion_in(task, count, rows, columns, 2 * ONNC_LANES);
}

#endif
