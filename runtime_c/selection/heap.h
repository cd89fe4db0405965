/* A binary heap of places, in an order that the caller gives. */
#ifndef ONNC_SELECTION_HEAP_H
#define ONNC_SELECTION_HEAP_H

#include "onnc.h"

typedef struct {
  int64_t *places;
  int32_t count;
  bool (*above)(const void *context, int32_t a, int32_t b); /* Whether `a` is nearer the top. */
  const void *context;
} onnc_heap;

ONNC_INLINE void onnc_heap_sink(onnc_heap heap, int32_t at) {
  const int32_t sinking = (int32_t)heap.places[at];
  while (at < heap.count / 2) {
    int32_t child = 2 * at + 1;
    child += child + 1 < heap.count &&
             heap.above(heap.context, (int32_t)heap.places[child + 1], (int32_t)heap.places[child]);
    if (!heap.above(heap.context, (int32_t)heap.places[child], sinking)) break;
    heap.places[at] = heap.places[child];
    at = child;
  }
  heap.places[at] = sinking;
}

ONNC_INLINE void onnc_heap_build(onnc_heap heap) {
  for (int32_t at = heap.count / 2; at-- > 0;) onnc_heap_sink(heap, at);
}

/* Moves the top to just past the end of the heap, and returns it. */
ONNC_INLINE int32_t onnc_heap_pop(onnc_heap *heap) {
  const int64_t top = heap->places[0];
  heap->places[0] = heap->places[--heap->count];
  onnc_heap_sink(*heap, 0);
  return (int32_t)(heap->places[heap->count] = top);
}

#endif
