/* Kernels that sort, pick out and accumulate. All their arrays are dense. */
#pragma once

#include "onnc.h"

/* 0, 1, 2 and so on. */
typedef struct {
  int32_t *output;
  int32_t count;
} onnc_iota_args;

ONNC_INTERNAL void onnc_iota(const onnc_iota_args *args, const onnc_task *task);

/* The places of the true flags, in order, and how many there are. */
typedef struct {
  int64_t *places;
  int32_t *count;
  const bool *flags;
  int32_t length;
} onnc_places_args;

ONNC_INTERNAL void onnc_places(const onnc_places_args *args, const onnc_task *task);

/* For each list, the places of its `count` least items, least first. An item is `width` keys,
   compared in turn. Of two equal items, the earlier is the less. */
typedef struct {
  int64_t *places;     /* [lists, count] */
  const int64_t *keys; /* [lists, length, width] */
  int32_t lists, length, width, count;
} onnc_least_args;

ONNC_INTERNAL void onnc_least(const onnc_least_args *args, const onnc_task *task);

/* Running sums or products along the middle axis of [outer, length, inner]. */
typedef struct {
  void *output;
  const void *input;
  int32_t outer, length, inner;
  bool multiplies;
} onnc_running_args;

#define ONNC_DECLARE_RUNNING(t)                                                                    \
  typedef onnc_running_args onnc_running_##t##_args;                                               \
  ONNC_INTERNAL __attribute__((unused)) void onnc_running_##t(const onnc_running_args *args,       \
                                                              const onnc_task *task);

ONNC_DECLARE_RUNNING(float32)
ONNC_DECLARE_RUNNING(float64)
ONNC_DECLARE_RUNNING(uint32)
ONNC_DECLARE_RUNNING(uint64)

/* Non-maximum suppression. Its scratch holds an int64_t for each box. */
typedef struct {
  int64_t *selected; /* [count, 3]: image, class and box. */
  int32_t *count;
  const float *corners; /* [images, boxes, 4]: the two least coordinates, then the two greatest. */
  const float *scores;  /* [images, classes, boxes] */
  int32_t images, classes, boxes, max_per_class;
  const float *max_overlap;
  const float *score_threshold; /* May be absent. */
} onnc_suppress_args;

ONNC_INTERNAL void onnc_suppress(const onnc_suppress_args *args, const onnc_task *task);
