/* Integer vectors, and the one way in which sums become 8-bit values. */
#ifndef ONNC_INT8_VECTOR_H
#define ONNC_INT8_VECTOR_H

#include "float/vector.h"
#include "int8/kernels.h"

/* Kernels work on this many channels at a time: one vector of bytes, or four of sums. */
enum { ONNC_PANEL = 16, ONNC_PANEL_VECTORS = 4 };

typedef uint8_t onnc_bytes __attribute__((vector_size(16), aligned(1)));
typedef uint8_t onnc_half_bytes __attribute__((vector_size(8), aligned(1)));
typedef int8_t onnc_half_signed __attribute__((vector_size(8), aligned(1)));
typedef int16_t onnc_shorts __attribute__((vector_size(16), aligned(2)));
typedef int32_t onnc_ints __attribute__((vector_size(16), aligned(4)));
typedef uint64_t onnc_longs __attribute__((vector_size(16)));
typedef uint64_t onnc_loose_long __attribute__((aligned(1)));

/* Kernels compute on unsigned bytes. Flipping the top bit adds 128 to a signed one. */
ONNC_INLINE uint8_t onnc_flip(bool is_signed) { return is_signed ? 0x80 : 0; }

ONNC_INLINE int32_t onnc_unsigned_zero(const onnc_int8_source *source) {
  return *source->zero + onnc_flip(source->is_signed);
}

ONNC_INLINE onnc_shorts onnc_widen(const uint8_t *from) {
  return __builtin_convertvector(*(const onnc_half_bytes *)from, onnc_shorts);
}

ONNC_INLINE onnc_shorts onnc_widen_signed(const int8_t *from) {
  return __builtin_convertvector(*(const onnc_half_signed *)from, onnc_shorts);
}

#if __has_builtin(__builtin_elementwise_max)
#define ONNC_LANE_MIN __builtin_elementwise_min
#define ONNC_LANE_MAX __builtin_elementwise_max
#else
#define ONNC_LANE_MIN(a, b) ((b) ^ (((a) ^ (b)) & (__typeof__(a))((a) < (b))))
#define ONNC_LANE_MAX(a, b) ((b) ^ (((a) ^ (b)) & (__typeof__(a))((a) > (b))))
#endif

/* These are macros because a shuffle's lanes must be literal. */
#define ONNC_LOW_SHORTS(bytes)                                                                     \
  __builtin_convertvector(__builtin_shufflevector(bytes, bytes, 0, 1, 2, 3, 4, 5, 6, 7),           \
                          onnc_shorts)
#define ONNC_HIGH_SHORTS(bytes)                                                                    \
  __builtin_convertvector(__builtin_shufflevector(bytes, bytes, 8, 9, 10, 11, 12, 13, 14, 15),     \
                          onnc_shorts)

/* Sixteen channels of two taps as 16-bit pairs, four channels to a vector. */
ONNC_INLINE void onnc_pair_up(onnc_shorts pairs[ONNC_PANEL_VECTORS], onnc_bytes a, onnc_bytes b) {
  onnc_bytes low =
      __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  onnc_bytes high =
      __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
  /* clang would merge these with the shuffles below, into some that x86 has no instruction for. */
  ONNC_OPAQUE(low);
  ONNC_OPAQUE(high);
  pairs[0] = ONNC_LOW_SHORTS(low);
  pairs[1] = ONNC_HIGH_SHORTS(low);
  pairs[2] = ONNC_LOW_SHORTS(high);
  pairs[3] = ONNC_HIGH_SHORTS(high);
}

/* a[2i] * b[2i] + a[2i + 1] * b[2i + 1], in 32 bits.

   Relaxed SIMD's dot product of bytes is no faster on x86-64, and engines agree on it only while
   one operand has 7 bits. So every variant uses this one. */
ONNC_INLINE onnc_ints onnc_dot(onnc_shorts a, onnc_shorts b) {
#if defined(__wasm_simd128__)
  return __builtin_wasm_dot_s_i32x4_i16x8(a, b);
#elif defined(__SSE2__)
  return __builtin_ia32_pmaddwd128(a, b);
#else
  const onnc_ints x = (onnc_ints)a, y = (onnc_ints)b;
  return (x << 16 >> 16) * (y << 16 >> 16) + (x >> 16) * (y >> 16);
#endif
}

/* These touch only the first `count` bytes. */
ONNC_INLINE uint64_t onnc_load_half(const uint8_t *from, int32_t count) {
  if (count >= 8) return *(const onnc_loose_long *)from;
  uint64_t half = 0;
  ONNC_ROLLED while (count > 0) half = half << 8 | from[--count];
  return half;
}

ONNC_INLINE onnc_bytes onnc_load_bytes(const uint8_t *from, int32_t count) {
  if (count >= ONNC_PANEL) return *(const onnc_bytes *)from;
  return (onnc_bytes)(onnc_longs){onnc_load_half(from, count), onnc_load_half(from + 8, count - 8)};
}

ONNC_INLINE void onnc_store_bytes(uint8_t *to, onnc_bytes bytes, int32_t count) {
  if (count >= ONNC_PANEL) {
    *(onnc_bytes *)to = bytes;
    return;
  }
  uint64_t rest = ((onnc_longs)bytes)[0];
  if (count >= 8) {
    *(onnc_loose_long *)to = rest;
    rest = ((onnc_longs)bytes)[1];
  }
  ONNC_ROLLED for (int32_t i = count & 8; i < count; i++, rest >>= 8) to[i] = (uint8_t)rest;
}

/* Fills whole vectors: `to` has room for `count` rounded up. */
ONNC_INLINE void onnc_fill_bytes(uint8_t *to, uint8_t value, int32_t count) {
  ONNC_ROLLED for (int32_t i = 0; i < count; i += ONNC_PANEL) {
    ONNC_OPAQUE(to);
    *(onnc_bytes *)(to + i) = (onnc_bytes){0} + value;
  }
}

/* Sixteen integers, none negative, as bytes that saturate at 255. */
ONNC_INLINE onnc_bytes onnc_narrow(const onnc_ints v[ONNC_PANEL_VECTORS]) {
#if defined(__wasm_simd128__)
  return __builtin_wasm_narrow_u_i8x16_i16x8(__builtin_wasm_narrow_s_i16x8_i32x4(v[0], v[1]),
                                             __builtin_wasm_narrow_s_i16x8_i32x4(v[2], v[3]));
#elif defined(__SSE2__)
  return (onnc_bytes)__builtin_ia32_packuswb128(__builtin_ia32_packssdw128(v[0], v[1]),
                                                __builtin_ia32_packssdw128(v[2], v[3]));
#else
  onnc_bytes bytes;
  ONNC_UNROLLED for (int i = 0; i < ONNC_PANEL; i++) bytes[i] = onnc_min(v[i / 4][i % 4], 255);
  return bytes;
#endif
}

/* The last place of a float from 2^23 up is worth 1. So adding this rounds to the nearest integer,
   ties to even, and leaves that integer in the low bits. */
#define ONNC_ROUNDER 0x1.8p23f
#define ONNC_ROUNDER_BITS 0x4b400000

/* What it takes to store the sums of up to sixteen channels. */
typedef struct {
  onnc_ints bias[ONNC_PANEL_VECTORS];
  onnc_vector multipliers[ONNC_PANEL_VECTORS];
  onnc_vector rounder;
  onnc_ints least, excess;
  onnc_bytes high, flip;
  uint8_t *data;
  int32_t pixel_bytes, channels;
  bool requantizes;
} onnc_int8_sink;

/* For the channels from `channel` on, of a group that has `channels`. */
ONNC_INLINE void onnc_open_sink(onnc_int8_sink *sink, const onnc_int8_pixels *output,
                                const onnc_int8_finish *finish, int32_t group, int32_t channel,
                                int32_t channels) {
  const int32_t size = finish->multipliers ? 1 : sizeof(int32_t);
  const int32_t first = group * channels + channel;
  const uint8_t flip = onnc_flip(finish->is_signed);
  sink->data = (uint8_t *)output->data + (group * output->group + channel) * size;
  sink->pixel_bytes = output->pixel * size;
  sink->channels = channels - channel;
  sink->requantizes = finish->multipliers;
  ONNC_UNROLLED for (int v = 0; v < ONNC_PANEL_VECTORS; v++) {
    sink->bias[v] = (onnc_ints){0};
    if (!finish->multipliers) continue;
    sink->bias[v] = *(const onnc_ints *)(finish->bias + first + v * ONNC_LANES);
    sink->multipliers[v] = onnc_load(finish->multipliers + first + v * ONNC_LANES);
  }
  sink->rounder = onnc_splat(ONNC_ROUNDER);
  sink->least = (onnc_ints){0} + (ONNC_ROUNDER_BITS + finish->low - finish->zero);
  sink->excess = (onnc_ints){0} + (ONNC_ROUNDER_BITS - finish->zero - flip);
  sink->high = (onnc_bytes){0} + (uint8_t)(finish->high + flip);
  sink->flip = (onnc_bytes){0} + flip;
}

/* The sums already hold the bias. The product is rounded before it is added to, never fused. A
   result too large to round is still on the right side of the bounds, as floats order like ints. */
ONNC_INLINE onnc_bytes onnc_requantize(const onnc_int8_sink *sink, const onnc_ints *sums) {
  onnc_ints steps[ONNC_PANEL_VECTORS];
  ONNC_UNROLLED for (int v = 0; v < ONNC_PANEL_VECTORS; v++) {
    const onnc_vector scaled = __builtin_convertvector(sums[v], onnc_vector) * sink->multipliers[v];
    const onnc_ints rounded = (onnc_ints)(scaled + sink->rounder);
    steps[v] = ONNC_LANE_MAX(rounded, sink->least) - sink->excess;
  }
  return ONNC_LANE_MIN(onnc_narrow(steps), sink->high) ^ sink->flip;
}

ONNC_INLINE void onnc_sink_pixel(const onnc_int8_sink *sink, uint8_t *to, const onnc_ints *sums) {
  if (sink->requantizes) {
    onnc_store_bytes(to, onnc_requantize(sink, sums), sink->channels);
  } else if (sink->channels >= ONNC_PANEL) {
    ONNC_UNROLLED for (int v = 0; v < ONNC_PANEL_VECTORS; v++)((onnc_ints *)to)[v] = sums[v];
  } else {
    const onnc_ints all[] = {sums[0], sums[1], sums[2], sums[3]};
    ONNC_ROLLED for (int32_t c = 0; c < sink->channels; c++) {
      ONNC_OPAQUE(to);
      ((int32_t *)to)[c] = ((const int32_t *)all)[c];
    }
  }
}

#endif
