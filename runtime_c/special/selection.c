#include "special/selection.h"

ONNC_INTERNAL void onnc_iota(const onnc_iota_args *args, const onnc_task *task) {
  const onnc_range range = onnc_range_of(task, args->count);
  int32_t *const output = args->output;
  for (int32_t i = range.begin; i < range.end; i++) output[i] = i;
}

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

/* A binary heap of places, in an order that the caller gives. */
typedef struct {
  int64_t *places;
  int32_t count;
  bool (*above)(const void *context, int32_t a, int32_t b); /* Whether `a` is nearer the top. */
  const void *context;
} onnc_heap;

ONNC_INLINE void onnc_heap_sift_down(onnc_heap heap, int32_t at) {
  const int32_t moving = (int32_t)heap.places[at];
  while (at < heap.count / 2) {
    int32_t child = 2 * at + 1;
    child += child + 1 < heap.count &&
             heap.above(heap.context, (int32_t)heap.places[child + 1], (int32_t)heap.places[child]);
    if (!heap.above(heap.context, (int32_t)heap.places[child], moving)) break;
    heap.places[at] = heap.places[child];
    at = child;
  }
  heap.places[at] = moving;
}

ONNC_INLINE void onnc_heap_build(onnc_heap heap) {
  for (int32_t at = heap.count / 2; at-- > 0;) onnc_heap_sift_down(heap, at);
}

/* Moves the top to just past the end of the heap, and returns it. */
ONNC_INLINE int32_t onnc_heap_pop(onnc_heap *heap) {
  const int64_t top = heap->places[0];
  heap->places[0] = heap->places[--heap->count];
  onnc_heap_sift_down(*heap, 0);
  return (int32_t)(heap->places[heap->count] = top);
}

typedef struct {
  const int64_t *keys;
  int32_t width;
} least_list;

static inline bool least_comes_later(const void *context, int32_t a, int32_t b) {
  const least_list *list = context;
  for (int32_t i = 0; i < list->width; i++) {
    const int64_t left = list->keys[a * list->width + i], right = list->keys[b * list->width + i];
    if (left != right) return left > right;
  }
  return a > b;
}

/* The heap holds the least items so far with the greatest of them on top, so that most items of a
   long list cost one comparison. Emptying it then sorts it in place. */
ONNC_INTERNAL void onnc_least(const onnc_least_args *args, const onnc_task *task) {
  const onnc_least_args a = *args;
  if (a.count == 0) return;
  const onnc_range range = onnc_range_of(task, a.lists);
  for (int32_t number = range.begin; number < range.end; number++) {
    const least_list list = {a.keys + number * a.length * a.width, a.width};
    onnc_heap heap = {a.places + number * a.count, a.count, least_comes_later, &list};
    for (int32_t i = 0; i < a.count; i++) heap.places[i] = i;
    onnc_heap_build(heap);
    for (int32_t i = a.count; i < a.length; i++) {
      if (least_comes_later(&list, i, (int32_t)heap.places[0])) continue;
      heap.places[0] = i;
      onnc_heap_sift_down(heap, 0);
    }
    while (heap.count > 1) onnc_heap_pop(&heap);
  }
}

static inline bool suppress_scores_higher(const void *context, int32_t a, int32_t b) {
  const float *scores = context;
  return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
}

static float suppress_shared_length(const float *a, const float *b) {
  return (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
}

static float suppress_area(const float *box) { return (box[2] - box[0]) * (box[3] - box[1]); }

/* Whether the intersection over the union is above `max`. */
static bool suppress_overlaps(const float *a, const float *b, float max) {
  const float height = suppress_shared_length(a, b), width = suppress_shared_length(a + 1, b + 1);
  if (height <= 0 || width <= 0) return false;
  const float shared = height * width;
  return shared / (suppress_area(a) + suppress_area(b) - shared) > max;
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
  while (count < a->max_per_class && candidates.count > 0) {
    const int32_t box = onnc_heap_pop(&candidates);
    bool hidden = false;
    for (int32_t i = 0; i < count && !hidden; i++) {
      const float *kept = corners + 4 * selected[3 * i + 2];
      hidden = suppress_overlaps(kept, corners + 4 * box, *a->max_overlap);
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

#define ONNC_DEFINE_RUNNING(T, t)                                                                  \
  ONNC_INTERNAL void onnc_running_##t(const onnc_running_args *args, const onnc_task *task) {      \
    const int32_t inner = args->inner, size = args->length * inner;                                \
    const onnc_range range = onnc_range_of(task, args->outer);                                     \
    for (int32_t number = range.begin; number < range.end && size; number++) {                     \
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
