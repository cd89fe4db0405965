/* The operations on single values that C has no operator for, as OPERATION_TYPE.
   onnc_wasm/ir/scalar.py defines their results. */
#ifndef ONNC_SCALAR_H
#define ONNC_SCALAR_H

#include "vector.h"

/* NaN wins, and -0 is below 0. clang has had these as single operations since version 20. */
#if __has_builtin(__builtin_elementwise_minimum)
#define ONNC_MINIMUM(a, b) __builtin_elementwise_minimum(a, b)
#define ONNC_MAXIMUM(a, b) __builtin_elementwise_maximum(a, b)
#else
#define ONNC_MINIMUM(a, b) (a != a || a < b || (a == b && __builtin_signbit(a)) ? a : b)
#define ONNC_MAXIMUM(a, b) (a != a || a > b || (a == b && __builtin_signbit(b)) ? a : b)
#endif

#define ONNC_ORDERED(T, t)                                                                         \
  ONNC_INLINE T at_least_##t(T x, T bound) { return x < bound ? bound : x; }                       \
  ONNC_INLINE T at_most_##t(T x, T bound) { return bound < x ? bound : x; }

#define ONNC_FROM_LIBM(name)                                                                       \
  ONNC_INLINE float name##_f32(float x) { return __builtin_##name##f(x); }                         \
  ONNC_INLINE double name##_f64(double x) { return __builtin_##name(x); }

#define ONNC_REAL(T, t, f)                                                                         \
  ONNC_ORDERED(T, t)                                                                               \
  ONNC_INLINE T min_##t(T a, T b) { return ONNC_MINIMUM(a, b); }                                   \
  ONNC_INLINE T max_##t(T a, T b) { return ONNC_MAXIMUM(a, b); }                                   \
  ONNC_INLINE T abs_##t(T x) { return __builtin_fabs##f(x); }                                      \
  ONNC_INLINE T div_##t(T a, T b) { return a / b; }                                                \
  ONNC_INLINE T round_##t(T x) { return __builtin_rint##f(x); }                                    \
  ONNC_INLINE T pow_##t(T a, T b) { return __builtin_pow##f(a, b); }                               \
  ONNC_INLINE T fmod_##t(T a, T b) { return __builtin_fmod##f(a, b); }                             \
  ONNC_INLINE T mod_##t(T a, T b) {                                                                \
    const T rest = fmod_##t(a, b);                                                                 \
    return rest == 0 ? __builtin_copysign##f(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;      \
  }

ONNC_REAL(float, f32, f)
ONNC_REAL(double, f64, )
ONNC_FROM_LIBM(floor)
ONNC_FROM_LIBM(ceil)
ONNC_FROM_LIBM(sqrt)
ONNC_FROM_LIBM(tan)
ONNC_FROM_LIBM(asin)
ONNC_FROM_LIBM(acos)
ONNC_FROM_LIBM(atan)
ONNC_FROM_LIBM(sinh)
ONNC_FROM_LIBM(cosh)
ONNC_FROM_LIBM(asinh)
ONNC_FROM_LIBM(acosh)
ONNC_FROM_LIBM(atanh)
ONNC_FROM_LIBM(log1p)

ONNC_INLINE double exp_f64(double x) { return __builtin_exp(x); }
ONNC_INLINE double expm1_f64(double x) { return __builtin_expm1(x); }
ONNC_INLINE double log_f64(double x) { return __builtin_log(x); }
ONNC_INLINE double sin_f64(double x) { return __builtin_sin(x); }
ONNC_INLINE double cos_f64(double x) { return __builtin_cos(x); }
ONNC_INLINE double tanh_f64(double x) { return __builtin_tanh(x); }
ONNC_INLINE double erf_f64(double x) { return __builtin_erf(x); }
ONNC_INLINE double sigmoid_f64(double x) { return 1 / (1 + exp_f64(-x)); }

ONNC_INLINE bool onnc_divides(bool nonzero) {
  if (!nonzero) onnc_fault(ONNC_DIVISION_BY_ZERO);
  return nonzero;
}

/* Dividing the least integer by -1 would trap, so -1 is taken apart. */
#define ONNC_INTEGER(T, t, is_signed)                                                              \
  ONNC_ORDERED(T, t)                                                                               \
  ONNC_INLINE bool negative_##t(T x) { return is_signed && (int64_t)x < 0; }                       \
  ONNC_INLINE bool minus_one_##t(T x) { return is_signed && x == (T) - 1; }                        \
  ONNC_INLINE T min_##t(T a, T b) { return at_most_##t(a, b); }                                    \
  ONNC_INLINE T max_##t(T a, T b) { return at_least_##t(a, b); }                                   \
  ONNC_INLINE T abs_##t(T x) { return negative_##t(x) ? -x : x; }                                  \
  ONNC_INLINE T div_##t(T a, T b) { return !onnc_divides(b) ? 0 : minus_one_##t(b) ? -a : a / b; } \
  ONNC_INLINE T fmod_##t(T a, T b) { return !onnc_divides(b) || minus_one_##t(b) ? 0 : a % b; }    \
  ONNC_INLINE T mod_##t(T a, T b) {                                                                \
    const T rest = fmod_##t(a, b);                                                                 \
    return rest != 0 && negative_##t(rest) != negative_##t(b) ? rest + b : rest;                   \
  }                                                                                                \
  ONNC_INLINE T pow_##t(T base, T exponent) {                                                      \
    if (negative_##t(exponent)) return abs_##t(base) != 1 ? 0 : exponent & 1 ? base : 1;           \
    T power = 1;                                                                                   \
    for (; exponent; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;               \
    return power;                                                                                  \
  }                                                                                                \
  ONNC_INLINE T shift_left_##t(T x, T by) {                                                        \
    return (uint64_t)by < 8 * sizeof x ? (T)((uint64_t)x << by) : 0;                               \
  }                                                                                                \
  ONNC_INLINE T shift_right_##t(T x, T by) {                                                       \
    return (uint64_t)by < 8 * sizeof x ? x >> by : (T) - negative_##t(x);                          \
  }

ONNC_INTEGER(int8_t, i8, true)
ONNC_INTEGER(int16_t, i16, true)
ONNC_INTEGER(int32_t, i32, true)
ONNC_INTEGER(int64_t, i64, true)
ONNC_INTEGER(uint8_t, u8, false)
ONNC_INTEGER(uint16_t, u16, false)
ONNC_INTEGER(uint32_t, u32, false)
ONNC_INTEGER(uint64_t, u64, false)

ONNC_INLINE bool min_bool(bool a, bool b) { return a & b; }
ONNC_INLINE bool max_bool(bool a, bool b) { return a | b; }

/* C leaves a float out of an integer's range undefined. wasm saturates, in one instruction. */
#ifdef ONNC_ISA_TRUNCATE
#define ONNC_TRUNCATE(T, t, F, f, builtin, min, max)                                               \
  ONNC_INLINE T t##_of_##f(F x) { return ONNC_ISA_TRUNCATE(builtin, f)(x); }
#else
#define ONNC_TRUNCATE(T, t, F, f, builtin, min, max)                                               \
  ONNC_INLINE T t##_of_##f(F x) {                                                                  \
    return x != x ? 0 : x <= (F)min ? min : x >= (F)max ? max : (T)x;                              \
  }
#endif
#define ONNC_TRUNCATIONS(F, f)                                                                     \
  ONNC_TRUNCATE(int32_t, i32, F, f, s_i32, INT32_MIN, INT32_MAX)                                   \
  ONNC_TRUNCATE(int64_t, i64, F, f, s_i64, INT64_MIN, INT64_MAX)                                   \
  ONNC_TRUNCATE(uint32_t, u32, F, f, u_i32, 0, UINT32_MAX)                                         \
  ONNC_TRUNCATE(uint64_t, u64, F, f, u_i64, 0, UINT64_MAX)
ONNC_TRUNCATIONS(float, f32)
ONNC_TRUNCATIONS(double, f64)

/* The 16-bit floats are held as their bits. Narrowing rounds to nearest, ties to even. */
#define ONNC_BITS(x) ONNC_BIT_CAST(uint32_t, (float)(x))
#define ONNC_FLOAT(bits) ONNC_BIT_CAST(float, (uint32_t)(bits))

ONNC_INLINE float f32_of_bf16(uint16_t half) { return ONNC_FLOAT((uint32_t)half << 16); }

ONNC_INLINE uint16_t bf16_of_f32(float x) {
  const uint32_t bits = ONNC_BITS(x);
  return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

ONNC_INLINE float f32_of_f16(uint16_t half) {
  const uint32_t size = half & 0x7fffu, rebias = (127 - 15) << 23;
  const uint32_t normal = (size << 13) + (size >= 0x7c00 ? 2 * rebias : rebias);
  const uint32_t bits = size < 0x400 ? ONNC_BITS((float)(int32_t)size * 0x1p-24f) : normal;
  return ONNC_FLOAT(bits | (uint32_t)(half & 0x8000) << 16);
}

ONNC_INLINE uint16_t f16_of_f32(float x) {
  const float size = __builtin_fabsf(x);
  const uint32_t bits = ONNC_BITS(size), rebias = (127 - 15) << 23;
  /* The last place of 0.5 is worth 2^-24, as is that of a subnormal half, so the sum rounds. */
  const uint32_t subnormal = ONNC_BITS(size + 0.5f) - ONNC_BITS(0.5f);
  const uint32_t normal = (bits - rebias + 0xfff + (bits >> 13 & 1)) >> 13;
  const uint32_t finite = size < 0x1p-14f ? subnormal : normal;
  return (x != x ? 0x7e00 : size >= 65520 ? 0x7c00 : finite) | (ONNC_BITS(x) >> 16 & 0x8000);
}

/* Sizes. A divisor is a count: where it is below 1, 1 stands in for it. */
ONNC_INLINE int64_t size_floor_div(int64_t a, int64_t b) {
  b = b < 1 ? 1 : b;
  return a / b - (a % b < 0);
}
ONNC_INLINE int64_t size_broadcast(int64_t a, int64_t b) { return a == 1 ? b : a; }
ONNC_INLINE int64_t size_min(int64_t a, int64_t b) { return a < b ? a : b; }
ONNC_INLINE int64_t size_max(int64_t a, int64_t b) { return a < b ? b : a; }

/* An index along an axis of at least one element. One out of range becomes 0, and is noted. */
ONNC_INLINE int32_t onnc_checked_index(int64_t index, int32_t extent, bool *out_of_range) {
  const uint64_t wrapped = index < 0 ? index + extent : index;
  const bool inside = wrapped < (uint64_t)extent;
  *out_of_range |= !inside;
  return inside ? (int32_t)wrapped : 0;
}

#endif
