/* How products are cut into blocks, and divided between tasks. */
#pragma once

#include "onnc.h"

/* The next of the fewest blocks of at most `max` that cover `remaining`, all of nearly one size. */
ONNC_INLINE int32_t onnc_even_block(int32_t remaining, int32_t max) {
  return onnc_ceil_div(remaining, onnc_ceil_div(remaining, max));
}

/* A product of few rows is bound by memory. That is fastest when read as a few long streams, and
   up to four times slower as short ones side by side. So such a product cuts its columns into
   `streams` runs of this length, in whole `unit`s, and goes along all at once. */
ONNC_INLINE int32_t onnc_stream_columns(int32_t n, const int streams, const int unit) {
  return onnc_ceil_div(n, streams * unit) * unit;
}

/* What a task takes of `n` columns, in whole units. */
ONNC_INLINE onnc_range onnc_columns_of(const onnc_task *task, int32_t n, int32_t unit) {
  const onnc_range units = onnc_range_of(task, onnc_ceil_div(n, unit));
  return (onnc_range){onnc_min(units.begin * unit, n), onnc_min(units.end * unit, n)};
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
    part.columns = onnc_columns_of(task, n, unit);
  }
  return part;
}
