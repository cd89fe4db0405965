#include "selection/heap.h"
#include "selection/kernels.h"

static inline bool suppress_scores_higher(const void *context, int32_t a, int32_t b) {
  const float *scores = context;
  return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
}

static float suppress_shared_length(const float *a, const float *b) {
  return (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
}

static float suppress_area(const float *box) { return (box[2] - box[0]) * (box[3] - box[1]); }

/* Whether the intersection over the union is above `most`. */
static bool suppress_overlaps(const float *a, const float *b, float most) {
  const float height = suppress_shared_length(a, b), width = suppress_shared_length(a + 1, b + 1);
  if (height <= 0 || width <= 0) return false;
  const float shared = height * width;
  return shared / (suppress_area(a) + suppress_area(b) - shared) > most;
}

/* Fills rows of `selected` for one class of one image, and returns how many. A heap spares
   sorting the candidates that come after the last one needed. */
static int32_t suppress_class(const onnc_suppress_args *a, int32_t image, int32_t kind,
                              int64_t *selected, int64_t *scratch) {
  const float *corners = a->corners + image * a->boxes * 4;
  const float *scores = a->scores + (image * a->classes + kind) * a->boxes;
  onnc_heap candidates = {scratch, 0, suppress_scores_higher, scores};
  for (int32_t box = 0; box < a->boxes; box++) {
    if (!a->score_threshold || scores[box] > *a->score_threshold) scratch[candidates.count++] = box;
  }
  onnc_heap_build(candidates);
  int32_t count = 0;
  while (count < a->most_each && candidates.count > 0) {
    const int32_t box = onnc_heap_pop(&candidates);
    bool hidden = false;
    for (int32_t i = 0; i < count && !hidden; i++) {
      const float *kept = corners + 4 * selected[3 * i + 2];
      hidden = suppress_overlaps(kept, corners + 4 * box, *a->most_overlap);
    }
    if (hidden) continue;
    int64_t *row = selected + 3 * count++;
    row[0] = image, row[1] = kind, row[2] = box;
  }
  return count;
}

ONNC_INTERNAL void onnc_suppress(const onnc_suppress_args *args, const onnc_task *task) {
  int32_t count = 0;
  for (int32_t image = 0; image < args->images; image++) {
    for (int32_t kind = 0; kind < args->classes; kind++) {
      count += suppress_class(args, image, kind, args->selected + 3 * count, task->scratch);
    }
  }
  *args->count = count;
}
