/* Four floats at a time, in the compiler's portable vector notation. */
#ifndef ONNC_VECTOR_H
#define ONNC_VECTOR_H

#include "onnc.h"

#define ONNC_LANES 4

/* For loops over registers: their arrays must never reach memory. */
#define ONNC_UNROLLED _Pragma("clang loop unroll(full)")
/* For loops that would only grow the module. */
#define ONNC_ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")

/* Hides where a pointer came from. clang then folds `pointer + constant` into a load's offset,
   which it otherwise avoids in loops for fear of wrap-around. */
#ifdef __wasm__
#define ONNC_OPAQUE(pointer) __asm__("" : "+r"(pointer))
#else
#define ONNC_OPAQUE(pointer) (void)0
#endif

/* Cranelift puts a register move around each fused multiply-add, so two operations are faster. */
#if defined(__wasm_relaxed_simd__) && !defined(ONNC_CRANELIFT) && !defined(ONNC_UNFUSED)
#define ONNC_FUSED 1
#else
#define ONNC_FUSED 0
#endif

typedef float onnc_vector __attribute__((vector_size(16), aligned(4)));
typedef int32_t onnc_mask __attribute__((vector_size(16)));

ONNC_INLINE onnc_vector onnc_splat(float x) { return (onnc_vector){x, x, x, x}; }
ONNC_INLINE onnc_vector onnc_load(const float *from) { return *(const onnc_vector *)from; }
ONNC_INLINE void onnc_store(float *to, onnc_vector v) { *(onnc_vector *)to = v; }

/* These touch only the first `count` floats, of which there is at least one. */
ONNC_INLINE onnc_vector onnc_load_some(const float *from, int32_t count) {
  if (count >= ONNC_LANES) return onnc_load(from);
  return (onnc_vector){from[0], from[count >> 1], from[count - 1], 0};
}

ONNC_INLINE void onnc_store_some(float *to, onnc_vector v, int32_t count) {
  if (count >= ONNC_LANES) {
    onnc_store(to, v);
    return;
  }
  to[0] = v[0];
  if (count > 1) to[1] = v[1];
  if (count > 2) to[2] = v[2];
}

/* a * b + c */
ONNC_INLINE onnc_vector onnc_madd(onnc_vector a, onnc_vector b, onnc_vector c) {
#if ONNC_FUSED
  return __builtin_wasm_relaxed_madd_f32x4(a, b, c);
#else
  return a * b + c;
#endif
}

/* A NaN in `x` passes through both bounds. */
ONNC_INLINE onnc_vector onnc_at_least(onnc_vector x, onnc_vector low) {
#ifdef __wasm_simd128__
  return __builtin_wasm_pmax_f32x4(x, low);
#else
  onnc_mask below = x < low;
  return (onnc_vector)((below & (onnc_mask)low) | (~below & (onnc_mask)x));
#endif
}

ONNC_INLINE onnc_vector onnc_at_most(onnc_vector x, onnc_vector high) {
#ifdef __wasm_simd128__
  return __builtin_wasm_pmin_f32x4(x, high);
#else
  return -onnc_at_least(-x, -high);
#endif
}

ONNC_INLINE onnc_vector onnc_clamp(onnc_vector x, onnc_vector low, onnc_vector high) {
  return onnc_at_most(onnc_at_least(x, low), high);
}

/* memcpy and memset leave the module for the engine's own routine, too slowly for short runs. */
ONNC_INLINE void onnc_copy(float *to, const float *from, int32_t count) {
  if (count < ONNC_LANES) {
    if (count > 0) onnc_store_some(to, onnc_load_some(from, count), count);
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
    if (count > 0) onnc_store_some(to, onnc_splat(0), count);
    return;
  }
  float *last = to + count - ONNC_LANES;
  onnc_store(last, onnc_splat(0));
  ONNC_ROLLED for (; to < last; to += ONNC_LANES) {
    ONNC_OPAQUE(to);
    onnc_store(to, onnc_splat(0));
  }
}

#endif
