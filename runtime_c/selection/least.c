#include "selection/heap.h"
#include "selection/kernels.h"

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
  const onnc_range mine = onnc_range_of(task, a.lists);
  for (int32_t number = mine.begin; number < mine.end; number++) {
    const least_list list = {a.keys + number * a.length * a.width, a.width};
    onnc_heap heap = {a.places + number * a.count, a.count, least_comes_later, &list};
    for (int32_t i = 0; i < a.count; i++) heap.places[i] = i;
    onnc_heap_build(heap);
    for (int32_t i = a.count; i < a.length; i++) {
      if (least_comes_later(&list, i, (int32_t)heap.places[0])) continue;
      heap.places[0] = i;
      onnc_heap_sink(heap, 0);
    }
    while (heap.count > 1) onnc_heap_pop(&heap);
  }
}
