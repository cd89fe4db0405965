/* Runs an open build, whose arena grows at the end of its memory. */
#include "host.h"

#ifndef __wasm__
#include <sys/mman.h>
#endif

enum { PAGE_BYTES = 1 << 16, ARENA_ALIGNMENT = 64 };
/* Natively too, so that a run that works in one target works in all. A page is left out, or the
   end of the last buffer would wrap around to 0. */
static const uint64_t MAX_MEMORY_BYTES = ((uint64_t)1 << 32) - PAGE_BYTES;

static uint64_t memory_cap = UINT64_MAX;
static int32_t prepared_threads; /* 0 unless the last `prepare` succeeded. */

static uint64_t round_up(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

/* The part of the memory that grows is the tail. `grow_to` takes whole pages of all the memory. */
#ifdef __wasm__
extern uint8_t __heap_base[];

static uint64_t static_bytes(void) { return round_up((uintptr_t)__heap_base, ARENA_ALIGNMENT); }
static uint8_t *memory_tail(void) { return (uint8_t *)(uintptr_t)static_bytes(); }

static bool grow_to(uint64_t bytes) {
  const size_t pages = (size_t)(bytes / PAGE_BYTES), held = __builtin_wasm_memory_size(0);
  if (pages <= held) return true;
  if (__builtin_wasm_memory_grow(0, pages - held) == SIZE_MAX) return false;
  onnc_memory_grew();
  return true;
}
#else
static struct {
  uint8_t *start;
  uint64_t reserved, usable;
} mapping;

static uint64_t static_bytes(void) { return round_up(ONNC_STATIC_BYTES, PAGE_BYTES); }

/* Address space costs nothing until it is made writable, though a process may have a limit. */
static uint8_t *memory_tail(void) {
  for (uint64_t bytes = (uint64_t)1 << 32; !mapping.start && bytes >= PAGE_BYTES; bytes /= 2) {
    void *start = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (start == MAP_FAILED) continue;
    mapping.start = start;
    mapping.reserved = bytes;
  }
  return mapping.start;
}

static bool grow_to(uint64_t bytes) {
  bytes -= static_bytes();
  if (bytes <= mapping.usable) return true;
  if (!memory_tail() || bytes > mapping.reserved) return false;
  if (mprotect(mapping.start, bytes, PROT_READ | PROT_WRITE)) return false;
  mapping.usable = bytes;
  return true;
}

/* For a program that unloads the library. Not a destructor: at exit a thread may be in a run. */
ONNC_EXPORT(void, release)(void) {
  if (mapping.start) munmap(mapping.start, mapping.reserved);
  mapping.start = NULL;
  mapping.reserved = mapping.usable = 0;
  if (onnc_the_model()->release_state) onnc_the_model()->release_state();
  prepared_threads = 0;
}
#endif

/* The tail holds the ports' addresses, the sizes of the last `prepare`, and then the arena. */
static void **port_addresses(void) { return (void **)memory_tail(); }

static int32_t *prepared_sizes(const onnc_model *model) {
  return (int32_t *)(port_addresses() + model->input_count + model->output_count);
}

static size_t arena_offset(void) {
  const onnc_model *model = onnc_the_model();
  return (size_t)round_up(sizeof(void *) * (size_t)(model->input_count + model->output_count) +
                              sizeof(int32_t) * (size_t)model->given_size_count,
                          ARENA_ALIGNMENT);
}

ONNC_INTERNAL uint8_t *onnc_arena(void) { return memory_tail() + arena_offset(); }

ONNC_INTERNAL bool onnc_reserve(uint64_t bytes) {
  const uint64_t vast = (uint64_t)1 << 62;
  const uint64_t needed =
      bytes < vast ? round_up(static_bytes() + arena_offset() + bytes, PAGE_BYTES) : vast;
  if (needed <= memory_cap && needed <= MAX_MEMORY_BYTES && grow_to(needed)) return true;
  const char *text = needed > memory_cap ? "the run needs at least % bytes, and the cap is %"
                     : needed > MAX_MEMORY_BYTES
                         ? "the run needs at least % bytes, and a model can have 4 GiB"
                         : "the run needs at least % bytes, which the host did not give";
  onnc_fail(ONNC_OUT_OF_MEMORY, text, (int64_t[]){(int64_t)needed, (int64_t)memory_cap});
  return false;
}

void ONNC_PUBLIC(set_max_memory)(size_t bytes) {
  memory_cap = bytes == SIZE_MAX ? UINT64_MAX : bytes;
  prepared_threads = 0;
}

void **ONNC_PUBLIC(addresses)(void) { return port_addresses(); }

static void prepare_model(void) {
  const onnc_model *model = onnc_the_model();
  if (!onnc_may_run(model) || !onnc_reserve(0)) return;
  model->prepare();
  for (int32_t i = 0; i < model->input_count; i++) port_addresses()[i] = model->inputs[i].data;
  for (int32_t i = 0; i < model->given_size_count; i++) prepared_sizes(model)[i] = model->sizes[i];
}

int32_t ONNC_PUBLIC(prepare)(void) {
  const onnc_status status = onnc_attempt(prepare_model);
  prepared_threads = status == ONNC_OK ? onnc_thread_count() : 0;
  return status;
}

static bool is_prepared(const onnc_model *model) {
  if (prepared_threads != onnc_thread_count()) return false;
  for (int32_t i = 0; i < model->given_size_count; i++)
    if (prepared_sizes(model)[i] != model->sizes[i]) return false;
  return true;
}

ONNC_INTERNAL void onnc_run_model(const onnc_model *model) {
  if (!is_prepared(model)) {
    onnc_fault(ONNC_NOT_PREPARED);
    return;
  }
  model->run();
  for (int32_t i = 0; i < model->output_count; i++)
    port_addresses()[model->input_count + i] = model->outputs[i].data;
}
