/* Random words from Threefry-4x32-20 (Salmon et al., "Parallel random numbers: as easy as 1, 2,
   3"). A word depends only on a key and a counter, so any thread may compute any of them. */
#pragma once

#include "model.h"

typedef struct {
  uint32_t key[4];
  uint32_t number[2]; /* Of the draws before this one. */
} onnc_stream;

/* Starts the model's next draw. `stream` is six words, which hold an onnc_stream. */
typedef struct {
  uint32_t *stream;
  bool has_node_seed;
  int32_t node_seed; /* The bits of the node's own seed. */
} onnc_random_stream_args;

ONNC_INTERNAL void onnc_random_stream(const onnc_random_stream_args *args, const onnc_task *task);

/* `words[64 g + 16 w + b]` is word `w` of the block at the counter {16 g + b, 0, number}. */
typedef struct {
  uint32_t *words;
  const uint32_t *stream;
  int32_t count;
} onnc_random_words_args;

ONNC_INTERNAL void onnc_random_words(const onnc_random_words_args *args, const onnc_task *task);
