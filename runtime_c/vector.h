/* The vector operations in which every kernel is written. Only this file knows instruction sets.

   Each operation has a portable definition for vectors of any width, in the compiler's vector
   notation. An instruction set adds its own where that is faster. */
#pragma once

#include "onnc.h"

/* A row of the table in onnc_wasm/artifact/variants.py defines the width, the register tiles and
   the rest of the target: on the command line, or in this file beside C that a build has kept. */
#ifndef ONNC_VECTOR_BYTES
#include "target.h"
#endif

/* Of 32 bits, and of 16. */
enum { ONNC_LANES = ONNC_VECTOR_BYTES / 4, ONNC_I16_LANES = ONNC_VECTOR_BYTES / 2 };
/* The vectors of 32-bit lanes that one vector of bytes widens to. */
enum { ONNC_WIDENED = sizeof(int32_t) };

#define ONNC_VECTOR_OF(T, bytes) T __attribute__((vector_size(bytes), aligned(sizeof(T))))
typedef ONNC_VECTOR_OF(float, ONNC_VECTOR_BYTES) onnc_vf32;
typedef ONNC_VECTOR_OF(int32_t, ONNC_VECTOR_BYTES) onnc_vi32;
typedef ONNC_VECTOR_OF(uint32_t, ONNC_VECTOR_BYTES) onnc_vu32;
typedef ONNC_VECTOR_OF(int16_t, ONNC_VECTOR_BYTES) onnc_vi16;
typedef ONNC_VECTOR_OF(uint16_t, ONNC_VECTOR_BYTES) onnc_vu16;
typedef ONNC_VECTOR_OF(uint8_t, ONNC_VECTOR_BYTES) onnc_vu8;
/* Two lanes whatever the target's width: a complex number. */
typedef ONNC_VECTOR_OF(double, 16) onnc_f64x2;
/* And four. A shuffle picks lanes from two such vectors, which count on from one to the other. */
typedef ONNC_VECTOR_OF(float, 16) onnc_f32x4;
typedef ONNC_VECTOR_OF(int32_t, 16) onnc_i32x4;
#define ONNC_SHUFFLE __builtin_shufflevector

/* For loops over registers: their arrays must never reach memory. */
#define ONNC_UNROLLED _Pragma("clang loop unroll(full)")
/* For loops that would only grow the module. */
#define ONNC_ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")

/* ---- The instruction sets ---- */

#if defined(__wasm_simd128__)
/* Hides where a value came from. clang then folds `pointer + constant` into a load's offset,
   which it otherwise avoids in loops for fear of wrap-around. */
#define ONNC_OPAQUE(value) __asm__("" : "+r"(value))
#define ONNC_ISA_HIDE(value) __asm__ volatile("" : "+r"(value))
#ifdef __wasm_relaxed_simd__
#define ONNC_ISA_MADD __builtin_wasm_relaxed_madd_f32x4
#define ONNC_ISA_BYTE_DOT __builtin_wasm_relaxed_dot_i8x16_i7x16_s_i16x8
#endif
#define ONNC_ISA_AT_LEAST __builtin_wasm_pmax_f32x4
#define ONNC_ISA_AT_MOST __builtin_wasm_pmin_f32x4
#define ONNC_ISA_DOT __builtin_wasm_dot_s_i32x4_i16x8
#define ONNC_ISA_NARROW_I32 __builtin_wasm_narrow_s_i16x8_i32x4
#define ONNC_ISA_NARROW_I16 __builtin_wasm_narrow_u_i8x16_i16x8
typedef ONNC_VECTOR_OF(int8_t, 16) onnc_i8x16;
#define ONNC_ISA_TOP_BITS(v) __builtin_wasm_bitmask_i8x16((onnc_i8x16)(v))
/* For scalar.h: a float to an integer, saturating. */
#define ONNC_ISA_TRUNCATE(to, from) __builtin_wasm_trunc_saturate_##to##_##from

#elif defined(__AVX512DQ__) && ONNC_VECTOR_BYTES == 64
#define ONNC_FIRST(count) (uint16_t)((1u << (count)) - 1)
#define ONNC_ISA_LOAD_FIRST(from, count)                                                           \
  __builtin_ia32_loadups512_mask(from, (onnc_vf32){0}, ONNC_FIRST(count))
#define ONNC_ISA_STORE_FIRST(to, v, count) __builtin_ia32_storeups512_mask(to, v, ONNC_FIRST(count))
#ifdef __clang__
#define ONNC_X86(name, a, b) __builtin_ia32_##name##512(a, b, ONNC_CURRENT_ROUNDING)
#else
#define ONNC_X86(name, a, b) __builtin_ia32_##name##512_mask(a, b, a, -1, ONNC_CURRENT_ROUNDING)
#endif
enum { ONNC_CURRENT_ROUNDING = 4 };
#define ONNC_ISA_AT_LEAST(x, low) ONNC_X86(maxps, low, x)
#define ONNC_ISA_AT_MOST(x, high) ONNC_X86(minps, high, x)
#define ONNC_ISA_MADD(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, -1, ONNC_CURRENT_ROUNDING)

#elif defined(__SSE2__) && ONNC_VECTOR_BYTES == 32
/* These use the builtins that clang and gcc share: immintrin.h takes longer than a model's C. */
typedef ONNC_VECTOR_OF(int16_t, 16) onnc_i16x8;
typedef ONNC_VECTOR_OF(char, 32) onnc_x86_bytes;
#define ONNC_HALF(T, v, i) (T) ONNC_SHUFFLE((onnc_vi32)(v), (onnc_vi32)(v), ONNC_FOUR_FROM(4 * i))
#define ONNC_FOUR_FROM(i) i, i + 1, i + 2, i + 3
#ifdef __AVX2__
#define ONNC_X86(name, Half, a, b) __builtin_ia32_##name##256(a, b)
#define ONNC_ISA_DOT __builtin_ia32_pmaddwd256
#define ONNC_ISA_TOP_BITS(v) (uint32_t)__builtin_ia32_pmovmskb256((onnc_x86_bytes)(v))
#define ONNC_ISA_BYTE_DOT(a, b) __builtin_ia32_pmaddubsw256((onnc_x86_bytes)b, (onnc_x86_bytes)a)
#define ONNC_ISA_LOAD_FIRST(from, count)                                                           \
  __builtin_ia32_maskloadps256((const void *)(from), (onnc_vi32){0, 1, 2, 3, 4, 5, 6, 7} < (count))
/* Packing stays within each half of a register, so the quarters are put in order afterwards. */
#define ONNC_X86_PACK(name, Half, a, b) onnc_x86_order((onnc_vi32)ONNC_X86(name, Half, a, b))
ONNC_INLINE onnc_vi32 onnc_x86_order(onnc_vi32 v) {
  return ONNC_SHUFFLE(v, v, 0, 1, 4, 5, 2, 3, 6, 7);
}
#else
/* Without AVX2 a vector is a pair of registers. No function that takes one leaves its file. */
#pragma GCC diagnostic ignored "-Wpsabi"
#define ONNC_JOIN(low, high)                                                                       \
  ONNC_SHUFFLE((onnc_i32x4)(low), (onnc_i32x4)(high), ONNC_FOUR_FROM(0), ONNC_FOUR_FROM(4))
#define ONNC_X86(name, Half, a, b)                                                                 \
  ONNC_JOIN(__builtin_ia32_##name(ONNC_HALF(Half, a, 0), ONNC_HALF(Half, b, 0)),                   \
            __builtin_ia32_##name(ONNC_HALF(Half, a, 1), ONNC_HALF(Half, b, 1)))
#define ONNC_ISA_DOT(a, b) ONNC_X86(pmaddwd128, onnc_i16x8, a, b)
#define ONNC_X86_PACK(name, Half, a, b)                                                            \
  ONNC_JOIN(__builtin_ia32_##name##128(ONNC_HALF(Half, a, 0), ONNC_HALF(Half, a, 1)),              \
            __builtin_ia32_##name##128(ONNC_HALF(Half, b, 0), ONNC_HALF(Half, b, 1)))
#endif
#define ONNC_ISA_NARROW_I32(a, b) (onnc_vi16) ONNC_X86_PACK(packssdw, onnc_i32x4, a, b)
#define ONNC_ISA_NARROW_I16(a, b) ONNC_X86_PACK(packuswb, onnc_i16x8, a, b)
/* Where either is NaN, these give their second operand. */
#define ONNC_ISA_AT_LEAST(x, low) (onnc_vf32) ONNC_X86(maxps, onnc_f32x4, low, x)
#define ONNC_ISA_AT_MOST(x, high) (onnc_vf32) ONNC_X86(minps, onnc_f32x4, high, x)
#if defined(__FMA__) && __has_builtin(__builtin_elementwise_fma)
#define ONNC_ISA_MADD __builtin_elementwise_fma
#elif defined(__FMA__)
#define ONNC_ISA_MADD __builtin_ia32_vfmaddps256
#endif

#elif defined(__aarch64__) && ONNC_VECTOR_BYTES == 16
#include <arm_neon.h>
#define ONNC_ISA_MADD(a, b, c) vfmaq_f32(c, a, b)
#define ONNC_ISA_DOT(a, b)                                                                         \
  vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))
#define ONNC_ISA_NARROW_I32(a, b) vqmovn_high_s32(vqmovn_s32(a), b)
#define ONNC_ISA_NARROW_I16(a, b) vqmovun_high_s16(vqmovun_s16(a), b)

#elif defined(__SSE2__) && ONNC_VECTOR_BYTES == 16
#define ONNC_ISA_DOT __builtin_ia32_pmaddwd128
#define ONNC_ISA_NARROW_I32 __builtin_ia32_packssdw128
#define ONNC_ISA_NARROW_I16 __builtin_ia32_packuswb128
#endif

#ifndef ONNC_OPAQUE
#define ONNC_OPAQUE(value) (void)0
#define ONNC_ISA_HIDE(value) (void)0
#endif

/* False, though the compiler cannot tell. An exit on it after each term keeps an unrolled loop in
   order, and so in registers, at no cost in V8, which drops all but the first. */
ONNC_INLINE bool onnc_never(int32_t nonzero) {
  ONNC_ISA_HIDE(nonzero);
  return nonzero == 0;
}

/* ---- Floats ---- */

/* The last place of a float from 2^23 up is worth 1. So adding this rounds to the nearest integer,
   ties to even, and leaves that integer in the low bits. */
#define ONNC_ROUNDER 0x1.8p23f
#define ONNC_ROUNDER_BITS 0x4b400000

/* Adding 0 would lose the sign of -0. */
ONNC_INLINE onnc_vf32 onnc_splat(float x) { return x - (onnc_vf32){0}; }
ONNC_INLINE onnc_vf32 onnc_load(const float *from) { return *(const onnc_vf32 *)from; }
ONNC_INLINE void onnc_store(float *to, onnc_vf32 v) { *(onnc_vf32 *)to = v; }

/* V8 takes three instructions to make a vector that it knows, in every iteration of a loop. One
   that it does not know is made ahead of the loop. */
ONNC_INLINE onnc_vf32 onnc_constant(float x) {
  onnc_vf32 constant = onnc_splat(x);
  ONNC_OPAQUE(constant);
  return constant;
}

/* These touch only the first `count` floats, of which there is at least one. */
ONNC_INLINE onnc_vf32 onnc_load_partial(const float *from, int32_t count) {
  if (count >= ONNC_LANES) return onnc_load(from);
#if ONNC_VECTOR_BYTES == 16
  return (onnc_vf32){from[0], from[count >> 1], from[count - 1], 0};
#elif defined(ONNC_ISA_LOAD_FIRST)
  return ONNC_ISA_LOAD_FIRST(from, count);
#else
  onnc_vf32 v = {0};
  for (int32_t i = 0; i < count; i++) v[i] = from[i];
  return v;
#endif
}

ONNC_INLINE void onnc_store_partial(float *to, onnc_vf32 v, int32_t count) {
  if (count >= ONNC_LANES) {
    onnc_store(to, v);
    return;
  }
#ifdef ONNC_ISA_STORE_FIRST
  ONNC_ISA_STORE_FIRST(to, v, count);
#else
  ONNC_UNROLLED for (int i = 0; i < ONNC_LANES - 1; i++) {
    if (i == 0 || i < count) to[i] = v[i];
  }
#endif
}

/* A row of weights. Where a vector is as wide as two panels, the second half is at `from[next]`. */
ONNC_INLINE onnc_vf32 onnc_load_panels(const float *from, ptrdiff_t next) {
#if ONNC_VECTOR_BYTES == 64 && ONNC_PANEL_LANES == 8
  typedef ONNC_VECTOR_OF(float, 32) half;
  return ONNC_SHUFFLE(*(const half *)from, *(const half *)(from + next), 0, 1, 2, 3, 4, 5, 6, 7, 8,
                      9, 10, 11, 12, 13, 14, 15);
#else
  (void)next;
  return onnc_load(from);
#endif
}

/* WebAssembly cannot prefetch, but a loop that reads one float of each cache line has several times
   as many of them on their way as one that also computes. */
ONNC_INLINE void onnc_fetch(const float *row, int32_t count, int32_t stride, int32_t width) {
  if (stride == width) width *= count, count = 1;
  ONNC_ROLLED for (; count > 0; count--, row += stride) {
    ONNC_ROLLED for (int32_t i = 0; i < width; i += ONNC_CACHE_LINE / sizeof(float)) {
      (void)((const volatile float *)row)[i];
    }
  }
}

/* WebAssembly reads a byte instead, which holds up what follows unless its line is on the way. */
ONNC_INLINE void onnc_prefetch(const void *address) {
#ifdef __wasm__
  (void)*(const volatile char *)address;
#else
  __builtin_prefetch(address, 0, 2);
#endif
}

/* a * b + c, with one rounding where the target has FMA. */
ONNC_INLINE onnc_vf32 onnc_madd(onnc_vf32 a, onnc_vf32 b, onnc_vf32 c) {
#if ONNC_FMA && defined(ONNC_ISA_MADD)
  return ONNC_ISA_MADD(a, b, c);
#else
  return a * b + c;
#endif
}

/* In a register tile. Cranelift writes over the first factor, and copies it unless this is its last
   use. */
ONNC_INLINE onnc_vf32 onnc_tile_madd(onnc_vf32 a, onnc_vf32 b, onnc_vf32 c, const bool spends_b) {
  return spends_b ? onnc_madd(b, a, c) : onnc_madd(a, b, c);
}

/* Horner's rule, from the highest power down. */
#define ONNC_POLYNOMIAL(x, ...)                                                                    \
  onnc_horner(x, (const float[]){__VA_ARGS__}, sizeof (float[]){__VA_ARGS__} / sizeof(float))
ONNC_INLINE onnc_vf32 onnc_horner(onnc_vf32 x, const float *coefficients, const int count) {
  onnc_vf32 sum = onnc_constant(coefficients[0]);
  ONNC_UNROLLED for (int i = 1; i < count; i++) sum =
      onnc_madd(sum, x, onnc_constant(coefficients[i]));
  return sum;
}

/* Each lane of `mask` is all ones or all zeros, as a comparison gives it. */
ONNC_INLINE onnc_vf32 onnc_select(onnc_vi32 mask, onnc_vf32 a, onnc_vf32 b) {
  return (onnc_vf32)((mask & (onnc_vi32)a) | (~mask & (onnc_vi32)b));
}

/* A NaN in `x` passes through both bounds. */
#ifdef ONNC_ISA_AT_LEAST
ONNC_INLINE onnc_vf32 onnc_at_least(onnc_vf32 x, onnc_vf32 low) {
  return ONNC_ISA_AT_LEAST(x, low);
}
ONNC_INLINE onnc_vf32 onnc_at_most(onnc_vf32 x, onnc_vf32 high) {
  return ONNC_ISA_AT_MOST(x, high);
}
#else
ONNC_INLINE onnc_vf32 onnc_at_least(onnc_vf32 x, onnc_vf32 low) {
  return onnc_select(x < low, low, x);
}
ONNC_INLINE onnc_vf32 onnc_at_most(onnc_vf32 x, onnc_vf32 high) {
  return -onnc_at_least(-x, -high);
}
#endif

ONNC_INLINE onnc_vf32 onnc_clamp(onnc_vf32 x, onnc_vf32 low, onnc_vf32 high) {
  return onnc_at_most(onnc_at_least(x, low), high);
}

/* A square of floats, in place. */
ONNC_INLINE void onnc_transpose(onnc_vf32 v[ONNC_LANES]) {
#if ONNC_VECTOR_BYTES == 16
  onnc_vf32 pairs[4];
  ONNC_UNROLLED for (int i = 0; i < 2; i++) {
    pairs[i] = __builtin_shufflevector(v[i], v[i + 2], 0, 4, 1, 5);
    pairs[i + 2] = __builtin_shufflevector(v[i], v[i + 2], 2, 6, 3, 7);
  }
  /* clang would merge the two rounds into shuffles that x86 has no instruction for. */
  ONNC_UNROLLED for (int i = 0; i < 4; i++) ONNC_OPAQUE(pairs[i]);
  ONNC_UNROLLED for (int i = 0; i < 4; i += 2) {
    v[i] = __builtin_shufflevector(pairs[i], pairs[i + 1], 0, 4, 1, 5);
    v[i + 1] = __builtin_shufflevector(pairs[i], pairs[i + 1], 2, 6, 3, 7);
  }
#elif ONNC_VECTOR_BYTES == 32
  /* As above within each half, and then the two quarters off the diagonal change places. */
  onnc_vf32 pairs[8], fours[8];
  ONNC_UNROLLED for (int i = 0; i < 8; i += 2) {
    pairs[i] = ONNC_SHUFFLE(v[i], v[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = ONNC_SHUFFLE(v[i], v[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  ONNC_UNROLLED for (int i = 0; i < 8; i += 2) {
    const onnc_vf32 *from = pairs + i / 4 * 4 + i / 2 % 2;
    fours[i] = ONNC_SHUFFLE(from[0], from[2], 0, 1, 8, 9, 4, 5, 12, 13);
    fours[i + 1] = ONNC_SHUFFLE(from[0], from[2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  ONNC_UNROLLED for (int i = 0; i < 4; i++) {
    v[i] = ONNC_SHUFFLE(fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    v[i + 4] = ONNC_SHUFFLE(fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
#elif ONNC_VECTOR_BYTES == 64
  /* Each round interleaves the upper rows with the lower ones. */
  ONNC_UNROLLED for (int round = 0; round < 4; round++) {
    onnc_vf32 mixed[16];
    ONNC_UNROLLED for (int i = 0; i < 8; i++) {
      mixed[2 * i] =
          ONNC_SHUFFLE(v[i], v[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      mixed[2 * i + 1] = ONNC_SHUFFLE(v[i], v[i + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29,
                                      14, 30, 15, 31);
    }
    ONNC_UNROLLED for (int i = 0; i < 16; i++) v[i] = mixed[i];
  }
#else
  ONNC_UNROLLED for (int i = 0; i < ONNC_LANES; i++) {
    ONNC_UNROLLED for (int j = 0; j < i; j++) {
      const float below = v[i][j];
      v[i][j] = v[j][i];
      v[j][i] = below;
    }
  }
#endif
}

/* memcpy and memset leave the module for the engine's own routine, too slowly for short runs. */
ONNC_INLINE void onnc_copy(float *to, const float *from, int32_t count) {
  if (count < ONNC_LANES) {
    if (count > 0) onnc_store_partial(to, onnc_load_partial(from, count), count);
    return;
  }
  const float *last = from + count - ONNC_LANES;
  onnc_store(to + count - ONNC_LANES, onnc_load(last));
  ONNC_ROLLED for (; from < last; from += ONNC_LANES, to += ONNC_LANES) {
    ONNC_OPAQUE(to);
    onnc_store(to, onnc_load(from));
  }
}

ONNC_INLINE void onnc_clear(float *to, int32_t count) {
  if (count < ONNC_LANES) {
    if (count > 0) onnc_store_partial(to, onnc_splat(0), count);
    return;
  }
  float *last = to + count - ONNC_LANES;
  onnc_store(last, onnc_splat(0));
  ONNC_ROLLED for (; to < last; to += ONNC_LANES) {
    ONNC_OPAQUE(to);
    onnc_store(to, onnc_splat(0));
  }
}

ONNC_INLINE void onnc_scale(float *to, const float *from, int32_t count, float factor) {
  ONNC_ROLLED for (int32_t i = 0; i < count; i += ONNC_LANES) {
    onnc_store_partial(to + i, onnc_load_partial(from + i, count - i) * factor, count - i);
  }
}

/* ---- Integers ---- */

ONNC_INLINE onnc_vi32 onnc_splat_i32(int32_t x) { return (onnc_vi32){0} + x; }
ONNC_INLINE onnc_vi16 onnc_splat_i16(int16_t x) { return (onnc_vi16){0} + x; }
ONNC_INLINE onnc_vu8 onnc_splat_u8(uint8_t x) { return (onnc_vu8){0} + x; }
ONNC_INLINE onnc_vf32 onnc_to_f32(onnc_vi32 v) { return __builtin_convertvector(v, onnc_vf32); }

#if __has_builtin(__builtin_elementwise_max)
#define ONNC_LANE_MIN __builtin_elementwise_min
#define ONNC_LANE_MAX __builtin_elementwise_max
#else
#define ONNC_LANE_MIN(a, b) ((b) ^ (((a) ^ (b)) & (__typeof__(a))((a) < (b))))
#define ONNC_LANE_MAX(a, b) ((b) ^ (((a) ^ (b)) & (__typeof__(a))((a) > (b))))
#endif

/* The greatest magnitude among `lines` x `length` floats, or NaN. Their bits order like ints. */
__attribute__((unused)) static float onnc_magnitude(const float *x, int32_t lines, int32_t stride,
                                                    int32_t length) {
  onnc_vi32 greatest = {0};
  ONNC_ROLLED for (int32_t line = 0; line < lines; line++) {
    const float *from = x + line * stride;
    int32_t i = 0;
    ONNC_ROLLED for (; i + 2 * ONNC_LANES <= length; i += 2 * ONNC_LANES) {
      const onnc_vi32 a = (onnc_vi32)onnc_load(from + i) & INT32_MAX;
      const onnc_vi32 b = (onnc_vi32)onnc_load(from + i + ONNC_LANES) & INT32_MAX;
      greatest = ONNC_LANE_MAX(greatest, ONNC_LANE_MAX(a, b));
    }
    ONNC_ROLLED for (; i < length; i += ONNC_LANES) {
      const onnc_vi32 a = (onnc_vi32)onnc_load_partial(from + i, length - i) & INT32_MAX;
      greatest = ONNC_LANE_MAX(greatest, a);
    }
  }
  int32_t bits = 0;
  ONNC_UNROLLED for (int lane = 0; lane < ONNC_LANES; lane++) bits = onnc_max(bits, greatest[lane]);
  return ONNC_BIT_CAST(float, bits);
}

/* Loads that widen bytes. */
#define ONNC_WIDENING_LOAD(name, T, lanes, Vector)                                                 \
  ONNC_INLINE Vector name(const T *from) {                                                         \
    typedef ONNC_VECTOR_OF(T, lanes) narrow;                                                       \
    return __builtin_convertvector(*(const narrow *)from, Vector);                                 \
  }
ONNC_WIDENING_LOAD(onnc_load_u8_as_i16, uint8_t, ONNC_I16_LANES, onnc_vi16)
ONNC_WIDENING_LOAD(onnc_load_i8_as_i16, int8_t, ONNC_I16_LANES, onnc_vi16)
ONNC_WIDENING_LOAD(onnc_load_u8_as_i32, uint8_t, ONNC_LANES, onnc_vi32)

/* a[0], b[0], a[1], b[1] and so on, widened to 16 bits. */
ONNC_INLINE void onnc_interleave(onnc_vi16 pairs[ONNC_WIDENED], onnc_vu8 a, onnc_vu8 b) {
#if ONNC_VECTOR_BYTES == 16
  onnc_vu8 halves[] = {
      __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23),
      __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)};
  /* clang would merge these with the shuffles below, into some that x86 has no instruction for. */
  ONNC_OPAQUE(halves[0]);
  ONNC_OPAQUE(halves[1]);
  ONNC_UNROLLED for (int i = 0; i < 2; i++) {
    const onnc_vu8 v = halves[i];
    pairs[2 * i] =
        __builtin_convertvector(__builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7), onnc_vi16);
    pairs[2 * i + 1] = __builtin_convertvector(
        __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15), onnc_vi16);
  }
#else
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
    pairs[v] = (onnc_vi16)(onnc_load_u8_as_i32((const uint8_t *)&a + v * ONNC_LANES) |
                           onnc_load_u8_as_i32((const uint8_t *)&b + v * ONNC_LANES) << 16);
  }
#endif
}

/* Two bytes of `a`, two of `b`, and so on. */
ONNC_INLINE void onnc_zip_pairs(onnc_vu8 quads[2], onnc_vu16 a, onnc_vu16 b) {
#if ONNC_VECTOR_BYTES == 16
  quads[0] = (onnc_vu8)ONNC_SHUFFLE(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
  quads[1] = (onnc_vu8)ONNC_SHUFFLE(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
#else
  typedef ONNC_VECTOR_OF(uint16_t, ONNC_VECTOR_BYTES / 2) half;
  ONNC_UNROLLED for (int v = 0; v < 2; v++) {
    quads[v] = (onnc_vu8)(__builtin_convertvector(((half *)&a)[v], onnc_vu32) |
                          __builtin_convertvector(((half *)&b)[v], onnc_vu32) << 16);
  }
#endif
}

/* a[2i] * b[2i] + a[2i + 1] * b[2i + 1], in 32 bits. */
ONNC_INLINE onnc_vi32 onnc_dot(onnc_vi16 a, onnc_vi16 b) {
#if ONNC_DOT_PRODUCT && defined(ONNC_ISA_DOT)
  return ONNC_ISA_DOT(a, b);
#else
  const onnc_vi32 x = (onnc_vi32)a, y = (onnc_vi32)b;
  return (x << 16 >> 16) * (y << 16 >> 16) + (x >> 16) * (y >> 16);
#endif
}

/* The same in 16 bits, of signed bytes and bytes below 128: engines agree on no others. Only worth
   using where it is one instruction. */
#ifdef ONNC_ISA_BYTE_DOT
enum { ONNC_HAS_BYTE_DOT = true };
ONNC_INLINE onnc_vi16 onnc_byte_dot(onnc_vu8 a, onnc_vu8 b) {
  typedef ONNC_VECTOR_OF(int8_t, ONNC_VECTOR_BYTES) bytes;
  return ONNC_ISA_BYTE_DOT((bytes)a, (bytes)b);
}
#else
enum { ONNC_HAS_BYTE_DOT = false };
ONNC_INLINE onnc_vi16 onnc_byte_dot(onnc_vu8 a, onnc_vu8 b) {
  const onnc_vi16 x = (onnc_vi16)a, y = (onnc_vi16)b;
  return (x << 8 >> 8) * (y & 0xff) + (x >> 8) * (y >> 8);
}
#endif

/* Integers that fit 16 bits. */
ONNC_INLINE onnc_vi16 onnc_narrow_i32(onnc_vi32 low, onnc_vi32 high) {
#ifdef ONNC_ISA_NARROW_I32
  return ONNC_ISA_NARROW_I32(low, high);
#else
  onnc_vi16 both;
  ONNC_UNROLLED for (int i = 0; i < ONNC_LANES; i++) both[i] = low[i],
                                                     both[i + ONNC_LANES] = high[i];
  return both;
#endif
}

/* Integers that fit unsigned bytes. */
ONNC_INLINE onnc_vu8 onnc_narrow_i16(onnc_vi16 low, onnc_vi16 high) {
#ifdef ONNC_ISA_NARROW_I16
  return (onnc_vu8)ONNC_ISA_NARROW_I16(low, high);
#else
  onnc_vu8 both;
  for (int i = 0; i < ONNC_I16_LANES; i++) both[i] = low[i], both[i + ONNC_I16_LANES] = high[i];
  return both;
#endif
}

/* The top bit of each byte, the first lowest. */
ONNC_INLINE uint64_t onnc_top_bits(onnc_vu8 v) {
#ifdef ONNC_ISA_TOP_BITS
  return ONNC_ISA_TOP_BITS(v);
#else
  uint64_t bits = 0;
  for (int i = 0; i < ONNC_VECTOR_BYTES; i++) bits |= (uint64_t)(v[i] >> 7) << i;
  return bits;
#endif
}

/* Integers, none negative, as bytes that saturate at 255. */
ONNC_INLINE onnc_vu8 onnc_narrow(const onnc_vi32 v[ONNC_WIDENED]) {
#ifdef ONNC_ISA_NARROW_I32
  return (onnc_vu8)ONNC_ISA_NARROW_I16(ONNC_ISA_NARROW_I32(v[0], v[1]),
                                       ONNC_ISA_NARROW_I32(v[2], v[3]));
#else
  onnc_vu8 bytes;
  ONNC_UNROLLED for (int i = 0; i < ONNC_VECTOR_BYTES; i++) {
    bytes[i] = onnc_min(v[i / ONNC_LANES][i % ONNC_LANES], 255);
  }
  return bytes;
#endif
}

/* These touch only the first `count` bytes, and go by 64-bit words as far as they can. */
typedef ONNC_VECTOR_OF(uint64_t, ONNC_VECTOR_BYTES) onnc_vu64;
typedef uint64_t onnc_unaligned_u64 __attribute__((aligned(1)));

ONNC_INLINE uint64_t onnc_load_word(const uint8_t *from, int32_t count) {
  if (count >= 8) return *(const onnc_unaligned_u64 *)from;
  uint64_t word = 0;
  ONNC_ROLLED while (count > 0) word = word << 8 | from[--count];
  return word;
}

ONNC_INLINE onnc_vu8 onnc_load_u8(const uint8_t *from, int32_t count) {
  if (count >= ONNC_VECTOR_BYTES) return *(const onnc_vu8 *)from;
  onnc_vu64 words;
  ONNC_UNROLLED for (int i = 0; i < ONNC_VECTOR_BYTES; i += 8) {
    words[i / 8] = onnc_load_word(from + i, count - i);
  }
  return (onnc_vu8)words;
}

ONNC_INLINE void onnc_store_u8(uint8_t *to, onnc_vu8 bytes, int32_t count) {
  if (count >= ONNC_VECTOR_BYTES) {
    *(onnc_vu8 *)to = bytes;
    return;
  }
  uint64_t rest = ((onnc_vu64)bytes)[0];
  ONNC_UNROLLED for (int i = 8; i < ONNC_VECTOR_BYTES; i += 8) {
    if (count < i) break;
    *(onnc_unaligned_u64 *)(to + i - 8) = rest;
    rest = ((onnc_vu64)bytes)[i / 8];
  }
  ONNC_ROLLED for (int32_t i = count & ~7; i < count; i++, rest >>= 8) to[i] = (uint8_t)rest;
}

/* Fills whole vectors: `to` has room for `count` rounded up. */
ONNC_INLINE void onnc_fill_u8(uint8_t *to, uint8_t value, int32_t count) {
  ONNC_ROLLED for (int32_t i = 0; i < count; i += ONNC_VECTOR_BYTES) {
    ONNC_OPAQUE(to);
    *(onnc_vu8 *)(to + i) = onnc_splat_u8(value);
  }
}

/* Kernels compute on unsigned bytes. Flipping the top bit adds 128 to a signed one. */
ONNC_INLINE uint8_t onnc_sign_flip(bool is_signed) { return is_signed ? 0x80 : 0; }
