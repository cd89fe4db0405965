/* The regions of an arena whose sizes are open. Generated code says which lies on which. */
#pragma once

#include "generated.h"

/* Ends are doubles, so that a product of sizes that is absurd cannot wrap around. */
typedef struct {
  uint8_t *data;
  double end;
} onnc_region;

/* Returns the region's end. Its `data` is of use only once the arena reaches that far. */
ONNC_NOINLINE __attribute__((unused)) double onnc_place_region(onnc_region *region, double start,
                                                               double bytes) {
  region->data = (uint8_t *)((uintptr_t)onnc_arena() + (uintptr_t)onnc_saturated(start));
  return region->end = start + (double)((onnc_saturated(onnc_higher(bytes, 0)) + 63) & ~63);
}

/* Where the highest of some regions ends. */
ONNC_NOINLINE __attribute__((unused)) double onnc_top_of(const onnc_region *regions,
                                                         const int32_t *numbers, int32_t count) {
  double top = 0;
  for (int32_t i = 0; i < count; i++) top = onnc_higher(top, regions[numbers[i]].end);
  return top;
}

/* Sizes that a failed run has found mean nothing, so it gets no more memory. */
ONNC_INLINE bool onnc_reach(double end) {
  return !onnc_faulted() && onnc_reserve((uint64_t)onnc_saturated(end));
}

/* Makes room for `bytes`, if need be by a move above `others`. Doubling makes such moves few. */
ONNC_NOINLINE __attribute__((unused)) bool onnc_grow_region(onnc_region *region, double others,
                                                            double bytes) {
  const onnc_region old = *region;
  const double start = old.data ? (double)(old.data - onnc_arena()) : 0, room = old.end - start;
  if (old.data && bytes <= room) return true;
  const bool is_on_top = old.data && start >= others;
  const double to = is_on_top ? start : onnc_higher(others, old.end);
  if (!onnc_reach(onnc_place_region(region, to, onnc_higher(bytes, 2 * room)))) return false;
  if (old.data && !is_on_top) __builtin_memcpy(region->data, old.data, (size_t)room);
  return true;
}
