/* What a model's generated C gives to the code that exposes it: module, command or library. */
#ifndef ONNC_MODEL_H
#define ONNC_MODEL_H

#include "onnc.h"

#define ONNC_WEIGHT_HEADER_BYTES 64

/* One axis of a port: `fixed`, unless `size` is an index into the table of sizes. */
typedef struct {
  int32_t fixed, size;
} onnc_axis;

#define ONNC_FIXED (-1)

typedef struct {
  void *data;
  int32_t element_bytes, rank;
  const onnc_axis *axes;
} onnc_port;

typedef struct {
  int32_t low, high;
} onnc_bounds;

/* The state of the random numbers. A node with a seed of its own takes no `entropy`. */
typedef struct {
  uint64_t seed, entropy, draws;
  bool is_seeded;
} onnc_generator;

typedef struct {
  /* The whole .weight file goes to `weights`, and must start with `weight_header`. */
  uint8_t *weights;
  size_t weight_bytes;
  const uint8_t *weight_header;

  /* A run leaves the inputs as they were, and no output overlaps one. */
  int32_t input_count, output_count;
  const onnc_port *inputs, *outputs;

  /* The host sets the first `given_size_count` sizes; a run sets the others. */
  int32_t size_count, given_size_count;
  int32_t *sizes;
  const onnc_bounds *size_bounds;

  /* ONNC_THREADS areas of `scratch_bytes` each. */
  uint8_t *scratch;
  size_t scratch_bytes;

  /* `setup` expands weights, once. The inputs and the arena may lie over what it has read. */
  void (*setup)(void);
  void (*run)(void);

  /* Only in an open build: checks the given sizes, reserves memory, and sets each input's `data`.
     There `run` may reserve more, and sets each output's `data`. */
  void (*prepare)(void);

  bool is_steady; /* The sizes of a run settle about how long it takes. */

  onnc_generator *generator; /* Only in a model that draws random numbers. */

  /* Only in a model with state. One calls `run` until the state has room, the other forgets it. */
  onnc_status (*run_with_state)(onnc_status (*run)(void));
  void (*release_state)(void);
} onnc_model;

ONNC_INTERNAL const onnc_model *onnc_the_model(void);

/* The arena of an open build. It is aligned to 64 bytes, and never moves. */
ONNC_INTERNAL uint8_t *onnc_arena(void);
/* Makes the arena at least this long and keeps its contents, or else records ONNC_OUT_OF_MEMORY.
   Not for use inside a parallel call. */
ONNC_INTERNAL bool onnc_reserve(uint64_t bytes);

#endif
