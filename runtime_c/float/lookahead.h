/* Fetches a product's next block of weights during its arithmetic on this one.

   Weights come from main memory, and WebAssembly cannot prefetch. But to read a byte of the next
   block every few terms keeps the processor's own prefetcher ahead. The reads must meet every cache
   line in order, at an even pace: in bursts they wait as long as the arithmetic would. */
#pragma once

#include "float/gemm.h"

/* In Cranelift it costs more than it saves. */
enum { ONNC_LOOKS_AHEAD = !ONNC_GEMM_SPLATS_A };
/* With more rows than this, the wait for weights is too small a part to be worth hiding. */
enum { ONNC_MAX_LOOKAHEAD_ROWS = 400 };

/* The block is `runs` of `length` bytes, `stride` apart, and the present run stops at `end`. A
   register tile reads every `step` bytes from `at`, which it can from no later than `last`. There
   is nothing to read if `step` is 0. */
typedef struct {
  const char *at, *last, *end;
  int32_t step, runs, length, stride;
} onnc_lookahead;

/* For the block after `columns` x `terms`, which `rows` meet in tiles that read once in `unroll`
   terms. Blocks are up to `nc` wide, and `next` comes after the last. */
ONNC_INLINE onnc_lookahead onnc_lookahead_of(const onnc_gemm_args *args, onnc_floats next,
                                             int32_t rows, onnc_range columns, onnc_range terms,
                                             int32_t nc, const int unroll) {
  const int32_t kc = terms.end - terms.begin, n = columns.end - columns.begin;
  if (!ONNC_LOOKS_AHEAD || args->m <= 2 || args->m > ONNC_MAX_LOOKAHEAD_ROWS || n < ONNC_GEMM_NR)
    return (onnc_lookahead){0};
  if (columns.end < args->n || terms.end < args->k) {
    const bool wraps = columns.end == args->n;
    const int32_t column = wraps ? 0 : columns.end, term = wraps ? terms.end : terms.begin;
    next = (onnc_floats){args->b + column * args->k + term * ONNC_PANEL_LANES,
                         onnc_min(kc, args->k - term) * ONNC_PANEL_LANES,
                         onnc_ceil_div(onnc_min(nc, args->n - column), ONNC_PANEL_LANES),
                         args->k * ONNC_PANEL_LANES};
  }
  if (next.count == 0 || next.runs == 0 || kc == 0) return (onnc_lookahead){0};
  if (next.count == next.stride) next.count *= next.runs, next.runs = 1;
  const int32_t runs = next.runs, length = onnc_min(next.count, nc * kc) * sizeof(float);
  const int32_t reads = onnc_ceil_div(kc, unroll);
  const int32_t tiles = onnc_ceil_div(rows, ONNC_GEMM_MR) * (n / ONNC_GEMM_NR);
  const int32_t step =
      onnc_min(onnc_ceil_div(length, onnc_max(tiles / runs, 1) * reads), ONNC_CACHE_LINE);
  const int32_t reach = (reads - 1) * step + 1;
  if (reach > length) return (onnc_lookahead){0};
  const char *at = (const char *)next.data;
  return (onnc_lookahead){at,
                          at + length - reach,
                          at + length,
                          step,
                          runs,
                          length,
                          next.stride * (int32_t)sizeof(float)};
}

/* After a tile whose next read would have been `at`. */
ONNC_INLINE void onnc_look_on(onnc_lookahead *ahead, const char *at) {
  if (__builtin_expect(at <= ahead->last, true)) {
    ahead->at = at;
  } else if (at < ahead->end) {
    ahead->at = ahead->last;
  } else if (--ahead->runs > 0) {
    ahead->last += ahead->stride, ahead->end += ahead->stride;
    ahead->at = ahead->end - ahead->length;
  } else {
    ahead->step = 0;
  }
}
