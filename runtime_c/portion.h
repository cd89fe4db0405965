/* How products are cut into blocks, and divided between threads. */
#ifndef ONNC_PORTION_H
#define ONNC_PORTION_H

#include "onnc.h"

/* The next of the fewest blocks of at most `most` that cover `left`, all of nearly one size. */
ONNC_INLINE int32_t onnc_even_block(int32_t left, int32_t most) {
  return onnc_ceil_div(left, onnc_ceil_div(left, most));
}

typedef struct {
  onnc_range products, rows, columns;
} onnc_portion;

/* What a share takes of `count` products, with columns in whole units. Dividing the longer side
   lets each thread read only its own part of the larger operand. */
ONNC_INLINE onnc_portion onnc_portion_in(const onnc_task *task, int32_t count, int32_t rows,
                                         int32_t columns, int32_t unit) {
  onnc_portion portion = {{0, count}, {0, rows}, {0, columns}};
  if (ONNC_THREADS == 1) return portion;
  if (count % task->count == 0 && rows < count * columns) {
    portion.products = onnc_range_of(task, count);
  } else if (rows >= columns) {
    portion.rows = onnc_range_of(task, rows);
  } else {
    const onnc_range units = onnc_range_of(task, onnc_ceil_div(columns, unit));
    portion.columns.begin = onnc_min(units.begin * unit, columns);
    portion.columns.end = onnc_min(units.end * unit, columns);
  }
  return portion;
}

#endif
