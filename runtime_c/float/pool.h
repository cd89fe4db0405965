/* Float pooling. */
#pragma once

#include "geometry.h"

typedef struct {
  onnc_matrices output;
  onnc_pooling pooling;
} onnc_pool_args;
ONNC_INTERNAL void onnc_pool(const onnc_pool_args *args, const onnc_task *task);
