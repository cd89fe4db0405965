#include "int8/lookup.h"
#include "partition.h"
#include "vector.h"

enum { LOOKUP_UNROLL = 8 };

/* A swizzle reaches only 16 entries, and 16 of them take longer than these loads. */
ONNC_NOINLINE void lookup_row(uint8_t *to, const uint8_t *from, const uint8_t *table,
                              int32_t count) {
  ONNC_ROLLED for (; count >= LOOKUP_UNROLL; count -= LOOKUP_UNROLL) {
    ONNC_OPAQUE(to);
    ONNC_OPAQUE(from);
    ONNC_UNROLLED for (int i = 0; i < LOOKUP_UNROLL; i++) to[i] = table[from[i]];
    to += LOOKUP_UNROLL, from += LOOKUP_UNROLL;
  }
  ONNC_ROLLED for (int32_t i = 0; i < count; i++) to[i] = table[from[i]];
}

ONNC_INTERNAL void onnc_lookup(const onnc_lookup_args *args, const onnc_task *task) {
  const onnc_partition part =
      onnc_partition_of(task, 1, args->rows, args->columns, ONNC_CACHE_LINE);
  if (part.batch.begin == part.batch.end) return;
  const int32_t first = part.columns.begin;
  for (int32_t row = part.rows.begin; row < part.rows.end; row++) {
    lookup_row((uint8_t *)args->output + row * args->output_stride + first,
               (const uint8_t *)args->source + row * args->source_stride + first, args->table,
               part.columns.end - first);
  }
}
