/* Ensembles of decision trees. All arrays are dense. */
#pragma once

#include "onnc.h"

typedef enum { ONNC_FOREST_SUM, ONNC_FOREST_MIN, ONNC_FOREST_MAX } onnc_forest_aggregate;

/* Walks each tree to a leaf, and combines the leaves' votes. A least or greatest of none is NaN.

   A link is the number of a fork, or ~n for leaf n. A fork is four numbers: its feature; the
   outcomes that count as true (1 less, 2 equal, 4 greater, 8 NaN); its false and its true link. */
typedef struct {
  double *output;      /* [samples, targets] */
  const double *input; /* [samples, features] */
  const int32_t *roots, *forks;
  const double *thresholds;
  const int32_t *leaf_starts; /* Leaf n has the votes from leaf_starts[n] to leaf_starts[n + 1]. */
  const int32_t *vote_targets;
  const double *vote_weights;
  int32_t samples, features, trees, targets;
  onnc_forest_aggregate aggregate;
} onnc_forest_args;

ONNC_INTERNAL void onnc_forest(const onnc_forest_args *args, const onnc_task *task);
