/* For `onnc-wasm profile`: the time and the count of each of a module's ONNC_TALLIES calls. */
#ifndef ONNC_TALLY_H
#define ONNC_TALLY_H

#include "onnc.h"

__attribute__((import_module("wasi_snapshot_preview1"), import_name("clock_time_get"))) int32_t
wasi_clock_time_get(int32_t clock, uint64_t precision, uint64_t *nanoseconds);

static struct {
  uint64_t nanoseconds, count;
} tallies[ONNC_TALLIES];

__attribute__((export_name("onnc_tallies"))) void *onnc_tallies(void) { return tallies; }

__attribute__((unused)) ONNC_NOINLINE void onnc_tally(int32_t number, onnc_call *call) {
  enum { MONOTONIC = 1 };
  uint64_t start, end;
  wasi_clock_time_get(MONOTONIC, 0, &start);
  onnc_run_serial(call);
  wasi_clock_time_get(MONOTONIC, 0, &end);
  tallies[number].nanoseconds += end - start;
  tallies[number].count++;
}

#endif
