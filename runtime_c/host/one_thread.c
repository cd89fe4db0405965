/* The sharing of work in a build without threads. */
#include "host.h"

ONNC_INTERNAL void onnc_alone(onnc_call *call) {
  call(&(onnc_share){.index = 0, .count = 1, .scratch = onnc_the_model()->scratch});
}

ONNC_INTERNAL void onnc_spread(onnc_call *call) { onnc_alone(call); }

ONNC_INTERNAL bool onnc_worker_lost(void) { return false; }
