/* The first fault of a run, which any thread may record. */
#include "host.h"

static int32_t first_fault;

ONNC_INTERNAL void onnc_fault(onnc_status status) {
  int32_t none = ONNC_OK;
  __atomic_compare_exchange_n(&first_fault, &none, (int32_t)status, false, __ATOMIC_RELAXED,
                              __ATOMIC_RELAXED);
}

ONNC_INTERNAL bool onnc_faulted(void) {
  return __atomic_load_n(&first_fault, __ATOMIC_RELAXED) != ONNC_OK;
}

/* A host ends a run by recording a fault itself: calls are skipped and loops left after one. */
int32_t *ONNC_PUBLIC(interrupt)(void) { return &first_fault; }

ONNC_INTERNAL onnc_status onnc_attempt(void (*work)(void)) {
  first_fault = ONNC_OK;
  if (!onnc_worker_lost()) work();
  return onnc_worker_lost() ? ONNC_WORKER_LOST : (onnc_status)first_fault;
}
