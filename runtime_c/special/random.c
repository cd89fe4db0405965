#include "special/random.h"
#include "vector.h"

typedef ONNC_VECTOR_OF(uint32_t, ONNC_VECTOR_BYTES) onnc_vu32;

/* The blocks whose words lie together. It fixes the order of words for vectors of any width. */
enum { RANDOM_GROUP = 16 };
_Static_assert(RANDOM_GROUP % ONNC_LANES == 0, "a group is made of whole vectors");

/* Replaces the counter in each lane of `x` by its block. */
ONNC_INLINE void threefry(onnc_vu32 x[4], const uint32_t key[4]) {
  static const int rotations[8][2] = {{10, 26}, {11, 21}, {13, 27}, {23, 5},
                                      {6, 20},  {17, 11}, {25, 10}, {18, 20}};
  const uint32_t parity = 0x1bd11bda ^ key[0] ^ key[1] ^ key[2] ^ key[3];
  const uint32_t schedule[5] = {key[0], key[1], key[2], key[3], parity};
  ONNC_UNROLLED for (int i = 0; i < 4; i++) x[i] += schedule[i];
  ONNC_UNROLLED for (int round = 0; round < 20; round++) {
    ONNC_UNROLLED for (int pair = 0; pair < 2; pair++) {
      const int a = 2 * pair, b = round % 2 ? 3 - a : a + 1, by = rotations[round % 8][pair];
      x[a] += x[b];
      x[b] = (x[b] << by | x[b] >> (32 - by)) ^ x[a];
    }
    if (round % 4 == 3) {
      const uint32_t injection = round / 4 + 1;
      ONNC_UNROLLED for (int i = 0; i < 4; i++) x[i] += schedule[(injection + i) % 5];
      x[3] += injection;
    }
  }
}

ONNC_INTERNAL void onnc_random_stream(const onnc_random_stream_args *args, const onnc_task *task) {
  (void)task;
  onnc_generator *generator = onnc_the_model()->generator;
  const uint64_t seed = generator->seed ^ (args->has_node_seed ? 0 : generator->entropy);
  const uint64_t number = generator->draws++;
  *(onnc_stream *)args->stream = (onnc_stream){
      .key = {seed, seed >> 32, args->node_seed, args->has_node_seed},
      .number = {number, number >> 32},
  };
}

ONNC_INTERNAL void onnc_random_words(const onnc_random_words_args *args, const onnc_task *task) {
  const onnc_stream stream = *(const onnc_stream *)args->stream;
  const onnc_range groups = onnc_range_of(task, (args->count + 63u) / (4 * RANDOM_GROUP));
  const onnc_vu32 zeros = {0};
  onnc_vu32 lanes = zeros;
  for (int lane = 0; lane < ONNC_LANES; lane++) lanes[lane] = lane;
  for (int32_t b = groups.begin * RANDOM_GROUP; b < groups.end * RANDOM_GROUP; b += ONNC_LANES) {
    onnc_vu32 x[4] = {lanes + (uint32_t)b, zeros, zeros + stream.number[0],
                      zeros + stream.number[1]};
    threefry(x, stream.key);
    ONNC_UNROLLED for (int word = 0; word < 4; word++) {
      const int32_t place = (b / RANDOM_GROUP * 4 + word) * RANDOM_GROUP + b % RANDOM_GROUP;
      const int32_t left = args->count - place;
      if (left > 0) onnc_store_partial((float *)args->words + place, (onnc_vf32)x[word], left);
    }
  }
}
