/* What the module, the command and the library share. */
#ifndef ONNC_HOST_H
#define ONNC_HOST_H

#include "model.h"

/* A module exports `onnc_run`. A native library defines this to give each model its own names. */
#ifndef ONNC_PUBLIC
#define ONNC_PUBLIC(name) onnc_##name
#endif

#ifdef __wasm__
#define ONNC_EXPORT(result, name)                                                                  \
  __attribute__((export_name("onnc_" #name))) result ONNC_PUBLIC(name)
#else
#define ONNC_EXPORT(result, name) __attribute__((visibility("default"))) result ONNC_PUBLIC(name)
#endif

/* The ABI: see docs/abi.md. */
ONNC_EXPORT(void *, weights)(void);
ONNC_EXPORT(int32_t, init)(void);
ONNC_EXPORT(void *, input)(int32_t index);
ONNC_EXPORT(void *, output)(int32_t index);
ONNC_EXPORT(int32_t *, sizes)(void);
ONNC_EXPORT(int32_t, run)(void);
ONNC_EXPORT(int32_t *, interrupt)(void);
ONNC_EXPORT(int32_t, is_steady)(void);
ONNC_EXPORT(const char *, detail)(void);
ONNC_EXPORT(void, seed)(uint64_t seed);
ONNC_EXPORT(void, entropy)(uint64_t bits);
ONNC_EXPORT(void *, random_state)(void);
/* Only in an open build. */
ONNC_EXPORT(int32_t, prepare)(void);
ONNC_EXPORT(void **, addresses)(void);
ONNC_EXPORT(void, set_max_memory)(size_t bytes);
/* Only in a native library with threads. */
ONNC_EXPORT(int32_t, use_threads)(int32_t count);

/* For a command, which is linked against a library but is no part of it. */
const onnc_model *ONNC_PUBLIC(layout)(void);

/* Whether `init` has succeeded. From then on the weights' room belongs to the model. */
ONNC_INTERNAL bool onnc_is_ready(void);

/* Whether `model->weights` holds the file that was built with this model, undamaged. */
ONNC_INTERNAL onnc_status onnc_check_weights(const onnc_model *model);

/* Calls `work`, which may run calls in parallel, and returns its first fault. */
ONNC_INTERNAL onnc_status onnc_attempt(void (*work)(void));

/* Whether the weights are ready and the given sizes in range. If not, it records the fault. */
ONNC_INTERNAL bool onnc_may_run(const onnc_model *model);

/* In fixed.c or open.c. */
ONNC_INTERNAL void onnc_run_model(const onnc_model *model);

/* Tells the workers, if there are any. */
ONNC_INTERNAL void onnc_memory_grew(void);

/* Whether a worker has died. One that only seemed dead might still write, so this lasts. */
ONNC_INTERNAL bool onnc_worker_lost(void);

#ifdef ONNC_EMBEDDED
/* The whole .weight file. */
ONNC_INTERNAL const uint8_t *onnc_embedded_weights(void);
#endif

#endif
