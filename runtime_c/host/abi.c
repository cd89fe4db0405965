/* The functions through which every host drives a model. */
#include "host.h"

#ifndef __wasm__
#include <time.h>
#endif

static bool model_is_ready;

ONNC_INTERNAL bool onnc_is_ready(void) { return model_is_ready; }

const onnc_model *ONNC_PUBLIC(layout)(void) { return onnc_the_model(); }

void *ONNC_PUBLIC(weights)(void) { return onnc_the_model()->weights; }

int32_t *ONNC_PUBLIC(sizes)(void) { return onnc_the_model()->sizes; }

void *ONNC_PUBLIC(input)(int32_t index) {
  const onnc_model *model = onnc_the_model();
  return index >= 0 && index < model->input_count ? model->inputs[index].data : NULL;
}

void *ONNC_PUBLIC(output)(int32_t index) {
  const onnc_model *model = onnc_the_model();
  return index >= 0 && index < model->output_count ? model->outputs[index].data : NULL;
}

int32_t ONNC_PUBLIC(is_steady)(void) { return onnc_the_model()->is_steady; }

void ONNC_PUBLIC(seed)(uint64_t seed) {
  onnc_generator *generator = onnc_the_model()->generator;
  if (generator) *generator = (onnc_generator){.seed = seed, .is_seeded = true};
}

void ONNC_PUBLIC(entropy)(uint64_t bits) {
  onnc_generator *generator = onnc_the_model()->generator;
  if (generator && !generator->is_seeded) generator->entropy = bits;
}

_Static_assert(sizeof(onnc_generator) == 32, "hosts copy this many bytes");
void *ONNC_PUBLIC(random_state)(void) { return onnc_the_model()->generator; }

int32_t ONNC_PUBLIC(init)(void) {
  const onnc_model *model = onnc_the_model();
  if (model_is_ready) return ONNC_OK;
#ifdef ONNC_EMBEDDED
  __builtin_memcpy(model->weights, onnc_embedded_weights(), model->weight_bytes);
#endif
#ifndef __wasm__ /* A module has no clock, and leaves this to its host. */
  struct timespec now = {0};
  timespec_get(&now, TIME_UTC);
  ONNC_PUBLIC(entropy)(((uint64_t)now.tv_sec << 30 | now.tv_nsec) ^ (uintptr_t)&now);
#endif
  onnc_status status = onnc_check_weights(model);
  if (status == ONNC_OK && model->setup) status = onnc_attempt(model->setup);
  model_is_ready = status == ONNC_OK;
  return status;
}

ONNC_INTERNAL bool onnc_may_run(const onnc_model *model) {
  if (!model_is_ready) onnc_fault(ONNC_NOT_READY);
  for (int32_t i = 0; i < model->given_size_count; i++) {
    onnc_bounds bounds = model->size_bounds[i];
    if (model->sizes[i] < bounds.low || model->sizes[i] > bounds.high)
      onnc_fault(ONNC_SIZE_OUT_OF_RANGE);
  }
  return !onnc_faulted();
}

static void check_and_run(void) {
  const onnc_model *model = onnc_the_model();
  if (onnc_may_run(model)) onnc_run_model(model);
}

static onnc_status run_once(void) {
  onnc_generator *generator = onnc_the_model()->generator;
  const uint64_t draws = generator ? generator->draws : 0;
  const onnc_status status = onnc_attempt(check_and_run);
  if (generator && status != ONNC_OK) generator->draws = draws;
  return status;
}

int32_t ONNC_PUBLIC(run)(void) {
  const onnc_model *model = onnc_the_model();
  return model->run_with_state ? model->run_with_state(run_once) : run_once();
}
