/* Checks a .weight file. onnc_wasm/artifact/weight_file.py writes one. */
#include "host.h"

enum { CHECKSUM_OFFSET = 24, CHECKSUM_VECTORS = 4, CHECKSUM_BLOCK_BYTES = 64 };

typedef uint32_t checksum_lanes __attribute__((vector_size(16)));

typedef struct {
  checksum_lanes sums[CHECKSUM_VECTORS], sums_of_sums[CHECKSUM_VECTORS];
} checksum_state;

/* V8 starts a function unoptimised and replaces it only between calls, hence the slices. */
enum { CHECKSUM_SLICE_BYTES = 1 << 16 };

ONNC_NOINLINE void checksum_add(checksum_state *saved, const uint8_t *bytes, size_t count) {
  checksum_state state = *saved;
  for (const uint8_t *end = bytes + count; bytes != end; bytes += CHECKSUM_BLOCK_BYTES) {
#pragma GCC unroll 4
    for (int i = 0; i < CHECKSUM_VECTORS; i++) {
      checksum_lanes words;
      __builtin_memcpy(&words, bytes + i * sizeof words, sizeof words);
      state.sums[i] += words;
      state.sums_of_sums[i] += state.sums[i];
    }
  }
  *saved = state;
}

static uint64_t checksum_of(const uint8_t *bytes, size_t count) {
  checksum_state state = {0};
  for (size_t done = 0, slice; done < count; done += slice) {
    slice = count - done < CHECKSUM_SLICE_BYTES ? count - done : CHECKSUM_SLICE_BYTES;
    checksum_add(&state, bytes + done, slice);
  }
  uint64_t folded = 0;
  for (int lane = 0; lane < 4 * CHECKSUM_VECTORS; lane++) {
    uint64_t low = state.sums[lane / 4][lane % 4], high = state.sums_of_sums[lane / 4][lane % 4];
    folded = folded * 0x9E3779B97F4A7C15u + (high << 32 | low);
  }
  return folded;
}

ONNC_INTERNAL onnc_status onnc_check_weights(const onnc_model *model) {
  for (int i = 0; i < ONNC_WEIGHT_HEADER_BYTES; i++)
    if (model->weights[i] != model->weight_header[i]) return ONNC_WRONG_WEIGHTS;
  uint64_t expected;
  __builtin_memcpy(&expected, model->weight_header + CHECKSUM_OFFSET, sizeof expected);
  uint64_t found = checksum_of(model->weights + ONNC_WEIGHT_HEADER_BYTES,
                               model->weight_bytes - ONNC_WEIGHT_HEADER_BYTES);
  return found == expected ? ONNC_OK : ONNC_DAMAGED_WEIGHTS;
}
