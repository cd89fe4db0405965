#include "special/forest.h"

#include "vector.h"

#define FOREST_EACH_LANE(lane)                                                                     \
  ONNC_UNROLLED for (int32_t lane = 0; lane < ONNC_FOREST_LANES; lane++)

ONNC_INLINE int32_t forest_float_key(const onnc_forest_column *column, const float *x) {
  int32_t bits;
  __builtin_memcpy(&bits, x, sizeof bits);
  const int32_t magnitude = bits & INT32_MAX, sign = bits >> 31;
  return magnitude > 0x7F800000 ? column->missing : (magnitude ^ sign) - sign;
}

ONNC_INLINE int32_t forest_double_key(const onnc_forest_column *column, const double *cuts,
                                      double x) {
  int32_t place = 0; /* Of the last cut that is not above x, or else the first. */
  cuts += column->first_cut;
  for (int32_t left = column->cut_count; left > 1; left -= left / 2)
    place += left / 2 & -(cuts[place + left / 2] <= x);
  return x != x ? column->missing : 2 * place + (cuts[place] <= x) + (cuts[place] < x);
}

/* The keys of a block are `[group of samples, column, lane]`. */
ONNC_INLINE int32_t *forest_keys_of(const onnc_forest_args *a, int32_t *keys, uint32_t sample) {
  const uint32_t lane = sample % ONNC_FOREST_LANES;
  return keys + (sample - lane) * (uint32_t)(a->column_count + 1) + lane;
}

ONNC_NOINLINE void forest_make_keys(const onnc_forest_args *args, int32_t *keys, int32_t sample) {
  const onnc_forest_args a = *args;
  const onnc_forest_column *column = a.columns;
  *keys = INT32_MIN;
  for (int32_t i = 0; i < a.column_count; i++, column++) {
    const int32_t at = sample * a.features + column->feature;
    keys += ONNC_FOREST_LANES;
    *keys = a.cuts ? forest_double_key(column, a.cuts, ((const double *)a.input)[at])
                   : forest_float_key(column, (const float *)a.input + at);
  }
}

/* Takes each lane's node on to a leaf. The lanes' keys lie `stride` apart. */
ONNC_INLINE void forest_walk(const onnc_forest_node *nodes[ONNC_FOREST_LANES], const int32_t *keys,
                             int32_t stride, int32_t steps) {
  for (;; steps = 2) {
    ONNC_ROLLED for (; steps > 0; steps--) {
      FOREST_EACH_LANE(lane) {
        const onnc_forest_node *node = nodes[lane];
        const int32_t *column = (const int32_t *)((const char *)keys + node->column);
        ONNC_OPAQUE(column);
        const int32_t is_greater = column[lane * stride] > node->threshold;
        node = (const onnc_forest_node *)((const char *)node + node->children) + is_greater;
        nodes[lane] = node;
      }
    }
    int32_t columns = 0;
    FOREST_EACH_LANE(lane) columns |= nodes[lane]->column;
    if (!columns) return;
  }
}

ONNC_INLINE double forest_plain_vote(int32_t leaf) {
  float weight;
  __builtin_memcpy(&weight, &leaf, sizeof weight);
  return weight;
}

ONNC_INLINE void forest_add_row(double *scores, const double *row, int32_t count) {
  ONNC_ROLLED for (; count > 1; count -= 2, scores += 2, row += 2) {
    *(onnc_f64x2 *)scores += *(const onnc_f64x2 *)row;
  }
  if (count) *scores += *row;
}

ONNC_INLINE void forest_count_votes(const onnc_forest_args *a, double *scores, int32_t vote) {
  if (a->aggregate == ONNC_FOREST_ROWS)
    return forest_add_row(scores, a->vote_weights + vote, a->targets);
  for (int32_t more = 1; more; vote++) {
    double *score = scores + (a->vote_targets[vote] >> 1);
    const double weight = a->vote_weights[vote];
    more = a->vote_targets[vote] & 1;
    if (a->aggregate == ONNC_FOREST_SUM)
      *score += weight;
    else if (weight == weight &&
             !(a->aggregate == ONNC_FOREST_MIN ? *score < weight : *score > weight))
      *score = weight;
  }
}

/* One tree, which stays in the cache, with a sample in each lane. */
ONNC_NOINLINE void forest_by_samples(const onnc_forest_args *a, int32_t number, double *scores,
                                     const int32_t *keys, int32_t groups) {
  const onnc_forest_tree tree = ((const onnc_forest_tree *)a->trees)[number];
  for (; groups > 0; groups--) {
    const onnc_forest_node *nodes[ONNC_FOREST_LANES];
    FOREST_EACH_LANE(lane) nodes[lane] = (const onnc_forest_node *)a->nodes + number;
    forest_walk(nodes, keys, 1, tree.steps);
    keys += ONNC_FOREST_LANES * (a->column_count + 1);
    const onnc_forest_args b = *a;
    if (b.aggregate == ONNC_FOREST_PLAIN) {
      FOREST_EACH_LANE(lane) {
        scores[tree.target] += forest_plain_vote(nodes[lane]->threshold);
        scores += b.targets;
      }
    } else {
      int32_t leaves[ONNC_FOREST_LANES];
      FOREST_EACH_LANE(lane) leaves[lane] = nodes[lane]->threshold;
      ONNC_ROLLED for (int32_t lane = 0; lane < ONNC_FOREST_LANES; lane++) {
        forest_count_votes(&b, scores, leaves[lane]);
        scores += b.targets;
      }
    }
  }
}

/* One sample, with a tree in each lane. Its votes are counted in the same order. */
ONNC_NOINLINE void forest_by_trees(const onnc_forest_args *a, double *scores, const int32_t *keys) {
  for (int32_t first = 0; first < a->tree_count; first += ONNC_FOREST_LANES) {
    const onnc_forest_tree *trees = (const onnc_forest_tree *)a->trees + first;
    const int32_t count = onnc_min(a->tree_count - first, ONNC_FOREST_LANES);
    const onnc_forest_node *nodes[ONNC_FOREST_LANES];
    FOREST_EACH_LANE(lane) {
      nodes[lane] = (const onnc_forest_node *)a->nodes + first + onnc_min(lane, count - 1);
    }
    forest_walk(nodes, keys, 0, trees->steps);
    int32_t leaves[ONNC_FOREST_LANES];
    FOREST_EACH_LANE(lane) leaves[lane] = nodes[lane]->threshold;
    ONNC_ROLLED for (int32_t lane = 0; lane < count; lane++) {
      if (a->aggregate == ONNC_FOREST_PLAIN)
        scores[trees[lane].target] += forest_plain_vote(leaves[lane]);
      else
        forest_count_votes(a, scores, leaves[lane]);
    }
  }
}

ONNC_INTERNAL void onnc_forest(const onnc_forest_args *a, const onnc_task *task) {
  const onnc_range range = onnc_range_of(task, a->samples);
  const double start = a->aggregate <= ONNC_FOREST_SUM ? 0 : __builtin_nan("");
  int32_t *keys = task->scratch;
  for (int32_t first = range.begin, count; first < range.end; first += count) {
    count = onnc_min(range.end - first, a->block);
    const int32_t groups = count / ONNC_FOREST_LANES;
    double *scores = a->output + first * a->targets;
    ONNC_ROLLED for (int32_t i = 0; i < count * a->targets; i++) scores[i] = start;
    for (int32_t i = 0; i < count; i++) forest_make_keys(a, forest_keys_of(a, keys, i), first + i);
    for (int32_t tree = 0; groups && tree < a->tree_count; tree++)
      forest_by_samples(a, tree, scores, keys, groups);
    for (int32_t i = groups * ONNC_FOREST_LANES; i < count; i++)
      forest_by_trees(a, scores + i * a->targets, forest_keys_of(a, keys, i));
  }
}
