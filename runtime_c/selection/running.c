#include "selection/kernels.h"

#define ONNC_DEFINE_RUNNING(T, t)                                                                  \
  ONNC_INTERNAL void onnc_running_##t(const onnc_running_args *args, const onnc_task *task) {      \
    const int32_t inner = args->inner, size = args->length * inner;                                \
    const onnc_range mine = onnc_range_of(task, args->outer);                                      \
    for (int32_t number = mine.begin; number < mine.end && size; number++) {                       \
      const T *x = (const T *)args->input + number * size;                                         \
      T *y = (T *)args->output + number * size;                                                    \
      for (int32_t i = 0; i < inner; i++) y[i] = x[i];                                             \
      if (args->multiplies) {                                                                      \
        for (int32_t i = inner; i < size; i++) y[i] = y[i - inner] * x[i];                         \
      } else {                                                                                     \
        for (int32_t i = inner; i < size; i++) y[i] = y[i - inner] + x[i];                         \
      }                                                                                            \
    }                                                                                              \
  }

ONNC_DEFINE_RUNNING(float, float32)
ONNC_DEFINE_RUNNING(double, float64)
ONNC_DEFINE_RUNNING(uint32_t, uint32)
ONNC_DEFINE_RUNNING(uint64_t, uint64)
