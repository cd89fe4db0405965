/* How products are cut into blocks, and divided between tasks. */
#pragma once

#include "onnc.h"

/* The next of the fewest blocks of at most `max` that cover `remaining`, all of nearly one size. */
ONNC_INLINE int32_t onnc_even_block(int32_t remaining, int32_t max) {
  return onnc_ceil_div(remaining, onnc_ceil_div(remaining, max));
}

typedef struct {
  onnc_range batch, rows, columns;
} onnc_partition;

/* What a task takes of a batch of `m` x `n` results, with columns in whole units. Dividing the
   longer side lets each thread read only its own part of the larger operand. */
ONNC_INLINE onnc_partition onnc_partition_of(const onnc_task *task, int32_t batch, int32_t m,
                                             int32_t n, int32_t unit) {
  onnc_partition part = {{0, batch}, {0, m}, {0, n}};
  if (ONNC_THREADS == 1) return part;
  if (batch % task->count == 0 && m < batch * n) {
    part.batch = onnc_range_of(task, batch);
  } else if (m >= n) {
    part.rows = onnc_range_of(task, m);
  } else {
    const onnc_range units = onnc_range_of(task, onnc_ceil_div(n, unit));
    part.columns.begin = onnc_min(units.begin * unit, n);
    part.columns.end = onnc_min(units.end * unit, n);
  }
  return part;
}
