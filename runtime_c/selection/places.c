#include "selection/kernels.h"

ONNC_INTERNAL void onnc_places(const onnc_places_args *args, const onnc_task *task) {
  (void)task;
  const onnc_places_args a = *args;
  int32_t count = 0;
  /* Writing every place, and keeping only some, leaves no branch to mispredict. */
  for (int32_t i = 0; i < a.length; i++) {
    a.places[count] = i;
    count += a.flags[i];
  }
  *a.count = count;
}
