#include "special/forest.h"

ONNC_INLINE int32_t forest_leaf(const onnc_forest_args *a, int32_t link, const double *sample) {
  while (link >= 0) {
    const int32_t *fork = a->forks + 4 * link;
    const double x = sample[fork[0]], threshold = a->thresholds[link];
    const int32_t outcome = (x < threshold) | (x == threshold) << 1 | (x > threshold) << 2;
    link = fork[2 + ((fork[1] & (outcome | (x != x) << 3)) != 0)];
  }
  return ~link;
}

ONNC_INLINE double forest_combine(onnc_forest_aggregate aggregate, double held, double vote) {
  if (aggregate == ONNC_FOREST_SUM) return held + vote;
  return (aggregate == ONNC_FOREST_MIN ? held < vote : held > vote) ? held : vote;
}

ONNC_INTERNAL void onnc_forest(const onnc_forest_args *args, const onnc_task *task) {
  const onnc_forest_args a = *args;
  const onnc_range range = onnc_range_of(task, a.samples);
  const double start = a.aggregate == ONNC_FOREST_SUM ? 0 : __builtin_nan("");
  for (int32_t i = range.begin * a.targets; i < range.end * a.targets; i++) a.output[i] = start;
  /* One tree stays in the cache while all samples walk it. */
  for (int32_t tree = 0; tree < a.trees; tree++) {
    for (int32_t sample = range.begin; sample < range.end; sample++) {
      const int32_t leaf = forest_leaf(&a, a.roots[tree], a.input + sample * a.features);
      for (int32_t vote = a.leaf_starts[leaf]; vote < a.leaf_starts[leaf + 1]; vote++) {
        double *score = a.output + sample * a.targets + a.vote_targets[vote];
        *score = forest_combine(a.aggregate, *score, a.vote_weights[vote]);
      }
    }
  }
}
