/* The vocabulary of a model's generated C. */
#ifndef ONNC_GENERATED_H
#define ONNC_GENERATED_H

#include "model.h"
#include "scalar.h"

/* A model may well compare a value with itself or an unsigned one with 0, or let a constant wrap
   around. And a loop that cannot be vectorised is still right. */
#pragma clang diagnostic ignored "-Wtautological-compare"
#pragma clang diagnostic ignored "-Wconstant-conversion"
#pragma clang diagnostic ignored "-Winteger-overflow"
#pragma clang diagnostic ignored "-Wpass-failed"

/* `assume_safety` lets an output lie exactly over an input, and a sum be taken lane by lane. */
#define ONNC_VECTOR_LOOP _Pragma("clang loop vectorize(assume_safety) interleave_count(2)")
/* The lanes decide how a sum is rounded. Without FMA, AVX2 must give the same bits as SSE2. */
#if ONNC_VECTOR_BYTES == 32 && !ONNC_FMA
#define ONNC_SUM_LOOP                                                                              \
  _Pragma("clang loop vectorize(assume_safety) vectorize_width(4) interleave_count(2)")
#else
#define ONNC_SUM_LOOP ONNC_VECTOR_LOOP
#endif
#define ONNC_SCALAR_LOOP _Pragma("clang loop vectorize(disable)")

#define SIZE(number) ((int64_t)sizes[number])
#define DERIVED(number) (derived[number])

#ifdef ONNC_TALLIES
#include "tally.h"
#define ONNC_SERIAL(number) onnc_tally(number, call_##number)
#define ONNC_PARALLEL(number) ONNC_SERIAL(number)
#else
#define ONNC_SERIAL(number) onnc_run_serial(call_##number)
#define ONNC_PARALLEL(number) onnc_run_parallel(call_##number)
#endif

ONNC_INLINE double onnc_higher(double a, double b) { return a < b ? b : a; }

/* As a number to show or to reserve. */
ONNC_INLINE int64_t onnc_saturated(double size) {
  return (int64_t)(size > 9e18 ? 9e18 : onnc_higher(size, -9e18));
}

/* Sizes are checked as doubles, in which a product cannot wrap around. */
#define WITHIN(min, value, max) ((min) <= (value) && (value) <= (max))
#define FAIL(fault, text, ...) (onnc_fail(fault, text, (const int64_t[]){__VA_ARGS__}), false)

#endif
