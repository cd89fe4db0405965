/* Keeps state from run to run.

   A run never writes what the state holds: it appends after it, or fills a second slot. So a run
   that succeeds only has to swap slots and sizes, and any run can start again. That is how the
   state grows: a run that lacks room stops, the state is laid out anew, and the run is repeated. */
#include "host/state.h"
#include "host.h"

enum { SLOT_ALIGNMENT = 64, SPARE_ROWS = 64, SPARE_INPUT_BYTES = 4096 };
/* Ends a run like a fault, but reaches no host. */
static const onnc_status NEEDS_ROOM = (onnc_status)0x7F;

static struct {
  bool is_started, was_started, can_undo;
  bool has_second_slots;         /* Caches get theirs only once a run needs one. */
  bool is_tight;                 /* Memory is short, so this run gets no room to spare. */
  double inputs_end, start, end; /* Doubles, so that absurd sizes cannot wrap around. */
  const onnc_tie *needy;
  int32_t needed_rows;
} store;

/* Any tie as `[blocks, capacity, row]`, with `rows` in use in each block. */
typedef struct {
  double blocks, rows, capacity, row_bytes;
} tie_extent;

static tie_extent extent_of(const onnc_tie *tie, const int32_t *sizes) {
  tie_extent extent = {1, 1, 0, tie->element_bytes};
  for (int32_t i = 0; i < tie->rank; i++) {
    const onnc_axis axis = tie->axes[i];
    const int32_t length = axis.size == ONNC_FIXED ? axis.fixed : sizes[axis.size];
    if (tie->axis < 0 || i == tie->axis)
      extent.rows *= length;
    else
      *(i < tie->axis ? &extent.blocks : &extent.row_bytes) *= length;
  }
  extent.capacity = tie->room == ONNC_FIXED ? extent.rows : sizes[tie->room];
  return extent;
}

static uint64_t whole_bytes(double bytes) { return (uint64_t)(bytes < 9e18 ? bytes : 9e18); }

static double in_whole_lines(double bytes) {
  return (double)((whole_bytes(bytes) + SLOT_ALIGNMENT - 1) / SLOT_ALIGNMENT * SLOT_ALIGNMENT);
}

static double slot_bytes(const onnc_tie *tie, const int32_t *sizes) {
  const tie_extent extent = extent_of(tie, sizes);
  return in_whole_lines(extent.blocks * extent.capacity * extent.row_bytes);
}

static bool has_second_slot(const onnc_tie *tie, bool all_have) {
  return tie->may_move && (all_have || tie->room == ONNC_FIXED || onnc_the_state()->block);
}

static void copy_sizes(int32_t *to, const int32_t *from) {
  for (int32_t i = 0; i < onnc_the_state()->size_count; i++) to[i] = from[i];
}

static int32_t *table_sizes(void) {
  return onnc_the_model()->sizes + onnc_the_model()->given_size_count;
}

static onnc_bounds bounds_of(int32_t size) {
  return onnc_the_model()->size_bounds[onnc_the_model()->given_size_count + size];
}

static void move_rows(uint8_t *to, double capacity, const uint8_t *from, tie_extent old) {
  const size_t blocks = (size_t)old.blocks, row = (size_t)old.row_bytes;
  if (old.rows == 0 || row == 0 || (to == from && capacity == old.capacity)) return;
  const bool rises = to > from || (to == from && capacity > old.capacity);
  for (size_t i = 0; i < blocks; i++) {
    const size_t block = rises ? blocks - 1 - i : i;
    __builtin_memmove(to + block * (size_t)capacity * row,
                      from + block * (size_t)old.capacity * row, (size_t)old.rows * row);
  }
}

typedef enum { DROP_CONTENTS, MOVE_UP, MOVE_DOWN } state_move;

/* Lays the state out for the sizes in `next`, or else changes nothing. */
static bool lay_out(double start, bool second_slots, state_move move) {
  const onnc_state_layout *state = onnc_the_state();
  double end = start;
  for (int32_t i = 0; i < state->tie_count; i++) {
    const onnc_tie *tie = &state->ties[i];
    const double bytes = slot_bytes(tie, state->next);
    if (bytes / tie->element_bytes > INT32_MAX) end += 1ull << 32; /* No kernel could index it. */
    end += bytes * (1 + has_second_slot(tie, second_slots));
  }
  if (!state->block && !state->reserve(whole_bytes(end))) return false;

  uint8_t *place = state->block ? state->block : state->arena() + (size_t)start;
  for (int32_t i = 0; i < state->tie_count; i++) {
    onnc_slots *slots = &state->slots[i];
    const size_t bytes = (size_t)slot_bytes(&state->ties[i], state->next);
    slots->slots[0] = place;
    slots->slots[1] = has_second_slot(&state->ties[i], second_slots) ? place += bytes : NULL;
    place += bytes;
    if (move == DROP_CONTENTS) slots->side = 0;
  }
  for (int32_t turn = 0; turn < state->tie_count; turn++) {
    const int32_t i = move == MOVE_UP ? state->tie_count - 1 - turn : turn;
    const onnc_tie *tie = &state->ties[i];
    onnc_slots *slots = &state->slots[i];
    const tie_extent extent = extent_of(tie, state->next);
    uint8_t *const to = slots->slots[slots->side];
    if (move != DROP_CONTENTS)
      move_rows(to, extent.capacity, slots->past, extent_of(tie, state->held));
    else if (extent.rows > 0)
      __builtin_memset(to, 0, (size_t)slot_bytes(tie, state->next));
    slots->past = to;
  }
  copy_sizes(state->held, state->next);
  store.start = start, store.end = end, store.has_second_slots = second_slots;
  return true;
}

/* Raises each capacity in `next` to what the sizes there take. */
static void fit_rooms(void) {
  const onnc_state_layout *state = onnc_the_state();
  for (int32_t i = 0; i < state->tie_count; i++) {
    const tie_extent extent = extent_of(&state->ties[i], state->next);
    if (extent.rows > extent.capacity)
      state->next[state->ties[i].room] = extent.rows < INT32_MAX ? (int32_t)extent.rows : INT32_MAX;
  }
}

ONNC_INTERNAL bool onnc_lift_state(double inputs_end) {
  const onnc_state_layout *state = onnc_the_state();
  store.can_undo = false;
  store.inputs_end = inputs_end;
  if (inputs_end <= store.start) return true;
  /* A mask is longer in every run, and must not move the state each time. */
  const double start = in_whole_lines(1.25 * inputs_end + SPARE_INPUT_BYTES);
  if (!store.is_started) return store.start = start, true;
  copy_sizes(state->next, state->held);
  return lay_out(start, store.has_second_slots, MOVE_UP);
}

/* Zeros and empty axes. Capacities stay as they grew, unless another batch multiplies them. */
static bool start_state(void) {
  const onnc_state_layout *state = onnc_the_state();
  const int32_t *given = onnc_the_model()->sizes;
  bool keeps_rooms = true;
  for (int32_t i = 0; i < state->size_count; i++) {
    const int32_t follows = state->sizes[i].follows;
    state->next[i] = follows == ONNC_FIXED ? bounds_of(i).low : given[follows];
    keeps_rooms &= follows == ONNC_FIXED || state->next[i] == state->held[i];
  }
  for (int32_t i = 0; keeps_rooms && !store.is_tight && i < state->size_count; i++)
    if (state->sizes[i].is_room) state->next[i] = onnc_max(state->next[i], state->held[i]);
  return lay_out(store.start, false, DROP_CONTENTS);
}

static void check_state(void) {
  const onnc_state_layout *state = onnc_the_state();
  for (int32_t i = 0; i < state->size_count; i++) {
    const onnc_state_size *size = &state->sizes[i];
    const bool follows = size->follows != ONNC_FIXED;
    const int64_t values[] = {state->held[i],
                              follows ? onnc_the_model()->sizes[size->follows] : bounds_of(i).high};
    if (follows ? values[0] != values[1] : values[0] > values[1])
      onnc_fail(follows ? ONNC_SIZE_MISMATCH : ONNC_SIZE_OUT_OF_RANGE, size->complaint, values);
  }
}

static void enter_state(void) {
  if (onnc_may_run(onnc_the_model()) && (store.is_started || start_state())) check_state();
}

ONNC_INTERNAL double onnc_open_state(void) {
  const onnc_state_layout *state = onnc_the_state();
  for (int32_t i = 0; i < state->tie_count; i++) state->slots[i].next = state->slots[i].past;
  for (int32_t i = 0; i < state->size_count; i++) state->next[i] = -1;
  return store.end;
}

ONNC_INTERNAL bool onnc_renew(int32_t index, int64_t kept, int64_t rows) {
  const onnc_state_layout *state = onnc_the_state();
  const onnc_tie *tie = &state->ties[index];
  onnc_slots *slots = &state->slots[index];
  tie_extent extent = extent_of(tie, state->held);
  const bool fits = (double)rows <= extent.capacity, moves = (double)kept < extent.rows;
  if (!fits && (tie->room == ONNC_FIXED || rows > bounds_of(tie->room).high))
    onnc_fault(ONNC_SIZE_OUT_OF_RANGE);
  if (onnc_faulted()) return false;
  if (!fits || (moves && !slots->slots[1])) {
    store.needy = tie, store.needed_rows = (int32_t)rows;
    onnc_fault(NEEDS_ROOM);
    return false;
  }
  if (moves) {
    slots->next = slots->slots[!slots->side];
    extent.rows = kept > 0 ? (double)kept : 0;
    move_rows(slots->next, extent.capacity, slots->past, extent);
  }
  return true;
}

ONNC_INTERNAL bool onnc_carry(int32_t size, int64_t value) {
  int32_t *next = &onnc_the_state()->next[size];
  if (*next < 0 || *next == value) return *next = (int32_t)value, true;
  onnc_fail(ONNC_SIZE_MISMATCH, "two parts of the state must be equally long, not % and %",
            (int64_t[]){*next, value});
  return false;
}

/* Growing by half keeps the cost of all moves within a few times that of the rows themselves. */
static void make_room(void) {
  const onnc_state_layout *state = onnc_the_state();
  const onnc_tie *tie = store.needy;
  const int32_t rows = store.needed_rows, room = state->held[tie->room];
  copy_sizes(state->next, state->held);
  if (rows > room) {
    const double ample = tie->is_cache ? 1.5 * rows + SPARE_ROWS : 1.5 * room;
    const bool is_exact = store.is_tight || ample < rows || ample > INT32_MAX;
    state->next[tie->room] = is_exact ? rows : (int32_t)ample;
  }
  lay_out(store.start, store.has_second_slots || rows <= room, MOVE_UP);
}

static void give_back_room(void) {
  const onnc_state_layout *state = onnc_the_state();
  if (!store.is_started) {
    store.start = store.inputs_end;
    return;
  }
  for (int32_t i = 0; i < state->size_count; i++)
    state->next[i] = state->sizes[i].is_room ? bounds_of(i).low : state->held[i];
  fit_rooms();
  const double start = store.inputs_end < store.start ? store.inputs_end : store.start;
  lay_out(start, store.has_second_slots, MOVE_DOWN);
}

static onnc_status run_until_it_fits(onnc_status (*run)(void)) {
  onnc_status status = onnc_attempt(enter_state);
  while (status == ONNC_OK) {
    copy_sizes(table_sizes(), onnc_the_state()->held);
    store.needy = NULL;
    if ((status = run()) != NEEDS_ROOM || !store.needy) break;
    status = onnc_attempt(make_room);
  }
  return status;
}

static void commit_state(void) {
  const onnc_state_layout *state = onnc_the_state();
  for (int32_t i = 0; i < state->tie_count; i++) {
    onnc_slots *slots = &state->slots[i];
    slots->earlier_side = slots->side;
    slots->side ^= slots->next != slots->past;
    slots->past = slots->next;
  }
  copy_sizes(state->earlier, state->held);
  for (int32_t i = 0; i < state->size_count; i++)
    if (state->next[i] >= 0) state->held[i] = state->next[i];
  store.was_started = store.is_started;
  store.is_started = true;
}

ONNC_INTERNAL onnc_status onnc_run_with_state(onnc_status (*run)(void)) {
  onnc_status status = run_until_it_fits(run);
  if (status == ONNC_OUT_OF_MEMORY) {
    store.is_tight = true;
    status = onnc_attempt(give_back_room);
    if (status == ONNC_OK) status = run_until_it_fits(run);
    store.is_tight = false;
  }
  store.can_undo = status == ONNC_OK;
  if (status == ONNC_OK) commit_state();
  copy_sizes(table_sizes(), onnc_the_state()->held);
  return status;
}

ONNC_EXPORT(void, reset)(void) {
  const onnc_state_layout *state = onnc_the_state();
  store.is_started = store.can_undo = false;
  for (int32_t i = 0; i < state->size_count; i++)
    if (state->sizes[i].follows == ONNC_FIXED && !state->sizes[i].is_room) state->held[i] = 0;
  copy_sizes(table_sizes(), state->held);
}

ONNC_INTERNAL void onnc_release_state(void) {
  ONNC_PUBLIC(reset)();
  store.start = store.inputs_end = 0;
}

ONNC_EXPORT(void, undo)(void) {
  const onnc_state_layout *state = onnc_the_state();
  if (!store.can_undo) return;
  for (int32_t i = 0; i < state->tie_count; i++) {
    onnc_slots *slots = &state->slots[i];
    slots->past = slots->slots[slots->side = slots->earlier_side];
  }
  copy_sizes(state->held, state->earlier);
  copy_sizes(table_sizes(), state->held);
  store.is_started = store.was_started;
  store.can_undo = false;
}

static int32_t truncated_length;

static void truncate_caches(void) {
  const onnc_state_layout *state = onnc_the_state();
  if (!state->can_truncate)
    return onnc_fail(ONNC_NO_CACHE, "it is no cache: runs do not just append to it", NULL);
  copy_sizes(state->next, state->held);
  for (const onnc_tie *tie = state->ties; tie < state->ties + state->tie_count; tie++) {
    if (!tie->is_cache) continue;
    const int32_t size = tie->axes[tie->axis].size;
    if (truncated_length < 0 || truncated_length > state->held[size])
      return onnc_fail(ONNC_NO_CACHE, "it holds %, and was asked to keep %",
                       (int64_t[]){state->held[size], truncated_length});
    state->next[size] = truncated_length;
  }
  copy_sizes(state->held, state->next);
  copy_sizes(table_sizes(), state->held);
  store.can_undo = false;
}

ONNC_EXPORT(int32_t, truncate)(int32_t length) {
  truncated_length = length;
  return onnc_attempt(truncate_caches);
}

static void resize_state(void) {
  const onnc_state_layout *state = onnc_the_state();
  if (!onnc_is_ready()) return onnc_fault(ONNC_NOT_READY);
  for (int32_t i = 0; i < state->size_count; i++) {
    const onnc_bounds bounds = bounds_of(i);
    state->next[i] = state->sizes[i].is_room ? bounds.low : table_sizes()[i];
    if (state->next[i] < bounds.low || state->next[i] > bounds.high)
      return onnc_fault(ONNC_SIZE_OUT_OF_RANGE);
  }
  fit_rooms();
  if (lay_out(store.start, false, DROP_CONTENTS)) store.is_started = true, store.can_undo = false;
}

ONNC_EXPORT(int32_t, resize_state)(void) {
  const onnc_status status = onnc_attempt(resize_state);
  copy_sizes(table_sizes(), onnc_the_state()->held);
  return status;
}

ONNC_EXPORT(void *, state)(int32_t index) {
  const onnc_state_layout *state = onnc_the_state();
  const bool exists = store.is_started && index >= 0 && index < state->tie_count;
  return exists ? state->slots[index].past : NULL;
}
