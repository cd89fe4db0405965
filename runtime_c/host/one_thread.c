/* Runs calls in a build without threads. */
#include "host.h"

ONNC_INTERNAL void onnc_run_serial(onnc_call *call) {
  if (onnc_faulted()) return;
  call(&(onnc_task){.index = 0, .count = 1, .scratch = onnc_the_model()->scratch});
}

ONNC_INTERNAL void onnc_run_parallel(onnc_call *call) { onnc_run_serial(call); }

ONNC_INTERNAL int32_t onnc_thread_count(void) { return 1; }

ONNC_INTERNAL void onnc_memory_grew(void) {}

ONNC_INTERNAL bool onnc_worker_lost(void) { return false; }
