/* Ensembles of decision trees, as lower/ops/ml/forests.py lays them out. All arrays are dense.

   A sample's features first become integer keys, in the same order as their values. Every fork is
   then the one test `key > threshold`, so that several walks can go in step with no branch. */
#pragma once

#include "onnc.h"

/* The walks that go in step. It takes this many to hide the time of a step's two loads. */
enum { ONNC_FOREST_LANES = 8 };

typedef enum {
  ONNC_FOREST_PLAIN, /* A sum, where each leaf holds the bits of a float for its tree's target. */
  ONNC_FOREST_ROWS,  /* A sum, where it holds the start of a row with a weight for each target. */
  ONNC_FOREST_SUM,   /* In these three, a leaf holds the number of its first vote. */
  ONNC_FOREST_MIN,
  ONNC_FOREST_MAX
} onnc_forest_aggregate;

/* A fork's two children lie side by side, and a walk takes the second if the key is greater.
   A leaf leads to itself, since its column is 0, whose key is greater than nothing. */
typedef struct {
  int32_t threshold; /* Or what a leaf holds. */
  int32_t column;    /* In bytes, where each column has a key for each lane. */
  int32_t children;  /* In bytes from this node. */
} onnc_forest_node;

typedef struct {
  int32_t steps; /* How many to take before asking whether all walks have ended. */
  int32_t target;
} onnc_forest_tree;

/* A feature with the key that NaN gets. A float's key is its bits as sign and magnitude. A double's
   counts, among the column's sorted `cuts`, 2 for each below it and 1 for an equal one. */
typedef struct {
  int32_t feature, missing, first_cut, cut_count;
} onnc_forest_column;

/* Walks each tree to a leaf, and combines the leaves' votes. A least or greatest of none is NaN.
   Scratch holds the keys of `block` samples, a multiple of the lanes. */
typedef struct {
  double *output;    /* [samples, targets] */
  const void *input; /* [samples, features] of floats, or with `cuts` of doubles. */
  const double *cuts;
  const void *columns; /* Those from 1 on. */
  const void *trees;
  const void *nodes;           /* The first of them are the roots. */
  const int32_t *vote_targets; /* Doubled, plus 1 if the leaf has another vote. */
  const double *vote_weights;
  int32_t samples, features, targets, column_count, tree_count, block;
  onnc_forest_aggregate aggregate;
} onnc_forest_args;

ONNC_INTERNAL void onnc_forest(const onnc_forest_args *args, const onnc_task *task);
