/* What every kernel relies on: faults, and the division of work between threads. */
#ifndef ONNC_H
#define ONNC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Marks what one file of the runtime gives to the others. So that two models can link into one
   program, a native library renames these, or as one translation unit makes them `static`. */
#ifndef ONNC_INTERNAL
#define ONNC_INTERNAL
#endif

/* The most threads that may work on one call. */
#ifndef ONNC_THREADS
#define ONNC_THREADS 1
#endif

#define ONNC_INLINE static inline __attribute__((always_inline, unused))
#define ONNC_NOINLINE static __attribute__((noinline))

/* gcc has __builtin_bit_cast only in C++, and clang 19 cannot nest the union. */
#ifdef __clang__
#define ONNC_BIT_CAST(T, x) __builtin_bit_cast(T, x)
#else
// clang-format off
#define ONNC_BIT_CAST(T, x) ((union { __typeof__(x) from; T to; }){x}.to)
// clang-format on
#endif

/* Part of the module ABI: values never change. */
typedef enum {
  ONNC_OK = 0,
  ONNC_WRONG_WEIGHTS = 1,
  ONNC_DAMAGED_WEIGHTS = 2,
  ONNC_NOT_READY = 3,
  ONNC_SIZE_OUT_OF_RANGE = 4,
  ONNC_SIZE_MISMATCH = 5,
  ONNC_INDEX_OUT_OF_RANGE = 6,
  ONNC_DIVISION_BY_ZERO = 7,
  ONNC_LOOP_LIMIT = 8,
  ONNC_WORKER_LOST = 9,
  ONNC_OUT_OF_MEMORY = 10,
  ONNC_NOT_PREPARED = 11,
  ONNC_NO_CACHE = 12,
} onnc_status;

/* Records the first fault of a run. The caller goes on, and must stay inside its buffers. */
ONNC_INTERNAL void onnc_fault(onnc_status status);
/* The same with a message in UTF-8, where each `%` is the next of `values`, and `%%` is itself. */
ONNC_INTERNAL void onnc_fail(onnc_status status, const char *text, const int64_t *values);
ONNC_INTERNAL bool onnc_faulted(void);

/* Part `index` of `count` equal parts of a call, and the running thread's own scratch memory.
   A kernel computes each value in the same way however the call is divided. */
typedef struct {
  int32_t index, count;
  void *scratch;
  int32_t thread; /* Below `onnc_thread_count()`, and 0 for the caller. */
} onnc_task;

ONNC_INTERNAL int32_t onnc_thread_count(void);

typedef void onnc_call(const onnc_task *task);

/* Runs a call whole on this thread, or as tasks on all threads. Both return when it is done. */
ONNC_INTERNAL void onnc_run_serial(onnc_call *call);
ONNC_INTERNAL void onnc_run_parallel(onnc_call *call);

typedef struct {
  int32_t begin, end;
} onnc_range;

/* The units of work, out of `total`, that fall to a task. */
ONNC_INLINE onnc_range onnc_range_of(const onnc_task *task, int32_t total) {
  if (ONNC_THREADS == 1) return (onnc_range){0, total};
  return (onnc_range){(int32_t)((int64_t)total * task->index / task->count),
                      (int32_t)((int64_t)total * (task->index + 1) / task->count)};
}

ONNC_INLINE int32_t onnc_min(int32_t a, int32_t b) { return a < b ? a : b; }
ONNC_INLINE int32_t onnc_max(int32_t a, int32_t b) { return a > b ? a : b; }
ONNC_INLINE int32_t onnc_ceil_div(int32_t a, int32_t b) { return (a + b - 1) / b; }

#endif
