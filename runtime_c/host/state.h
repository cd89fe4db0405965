/* State that outlives a run. docs/state.md has the rules, and docs/abi.md the exports. */
#pragma once

#include "model.h"

/* An output and the input that it feeds. */
typedef struct {
  int32_t element_bytes, rank;
  const onnc_axis *axes;
  /* The state's size `room` is its capacity along `axis`, or in elements where `axis` is -1. With
     ONNC_FIXED it has just the room that its shape takes. */
  int32_t axis, room;
  bool is_cache;
  bool may_move; /* A run may write it to a second slot, which takes over if the run succeeds. */
} onnc_tie;

typedef struct {
  uint8_t *past, *next; /* What a run reads and writes. They are one where it only appends. */
  uint8_t *slots[2];
  int32_t side, earlier_side;
} onnc_slots;

typedef struct {
  int32_t follows; /* The given size that it takes in the first run and keeps, or ONNC_FIXED. */
  bool is_room;
  const char *complaint; /* For a run that it does not suit: its value, and the one wanted. */
} onnc_state_size;

typedef struct {
  int32_t tie_count, size_count;
  const onnc_tie *ties;
  onnc_slots *slots;

  /* The state's sizes are numbered from 0 here. In the model's table they follow the given ones. */
  const onnc_state_size *sizes;
  int32_t *held, *next, *earlier;
  bool can_truncate;

  /* In a fixed build, memory for the most that it can take. Else the arena, above the inputs. */
  uint8_t *block;
  uint8_t *(*arena)(void);
  bool (*reserve)(uint64_t bytes);
} onnc_state_layout;

ONNC_INTERNAL const onnc_state_layout *onnc_the_state(void);

/* For `onnc_model`. */
ONNC_INTERNAL onnc_status onnc_run_with_state(onnc_status (*run)(void));
ONNC_INTERNAL void onnc_release_state(void);

/* Moves the state out of the way of inputs that end here. */
ONNC_INTERNAL bool onnc_lift_state(double inputs_end);
/* Starts a version of the model, and returns where the state ends in the arena. */
ONNC_INTERNAL double onnc_open_state(void);
/* Points a tie's `next` at room for `rows`, of which the first `kept` are as they were. */
ONNC_INTERNAL bool onnc_renew(int32_t tie, int64_t kept, int64_t rows);
/* Gives one of the state's sizes its value for the next run. */
ONNC_INTERNAL bool onnc_carry(int32_t size, int64_t value);
