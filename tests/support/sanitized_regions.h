/* Stands in for the runtime's regions.h: each region is a block of its own, of its exact size. */
#pragma once

#include "generated.h"

typedef struct {
  uint8_t *data;
  double end; /* Here, its size. */
} onnc_region;

static bool onnc_reach(double) { return !onnc_faulted(); }

static double onnc_top_of(const onnc_region *, const int32_t *, int32_t) { return 0; }

static double onnc_place_region(onnc_region *region, double, double bytes) {
  if (bytes > 1e9) onnc_fault(ONNC_OUT_OF_MEMORY);
  free(region->data);
  region->end = onnc_faulted() ? 0 : onnc_higher(bytes, 0);
  region->data = soiled(region->end);
  return 0;
}

static bool onnc_grow_region(onnc_region *region, double, double bytes) {
  const onnc_region old = *region;
  if (old.data && bytes <= old.end) return true;
  region->data = NULL;
  onnc_place_region(region, 0, bytes);
  if (old.data && !onnc_faulted()) memcpy(region->data, old.data, old.end);
  free(old.data);
  return !onnc_faulted();
}
