/* Elementary functions of float32, without branches or tables, so that loops over them vectorise.

   The polynomials are minimax fits. The bounds are relative errors against float64, which
   tests/kernels/test_elementary.py checks. NaN gives NaN. */
#ifndef ONNC_ELEMENTARY_H
#define ONNC_ELEMENTARY_H

#include "onnc.h"

/* gcc has __builtin_bit_cast only in C++, and clang 19 cannot nest the union. */
#ifdef __clang__
#define ONNC_BIT_CAST(T, x) __builtin_bit_cast(T, x)
#else
// clang-format off
#define ONNC_BIT_CAST(T, x) ((union { __typeof__(x) from; T to; }){x}.to)
// clang-format on
#endif

/* ln 2 in two parts. The first is so short that its product with any exponent is exact. */
#define ONNC_LN2_HIGH 0.693359375f
#define ONNC_LN2_LOW -2.12194440e-4f

ONNC_INLINE float onnc_within(float x, float low, float high) {
  x = x < low ? low : x;
  return high < x ? high : x;
}

/* e^x = 2^n e^r with |r| <= ln(2)/2. Within 2e-7; a result below 2e-38 is 0. */
ONNC_INLINE float exp_f32(float x) {
  const float min = -86.9f, clamped = onnc_within(x, min, 89.0f);
  /* Adding 1.5 * 2^23 rounds to a whole number, and leaves that in the low bits. The 126 on top
     makes those the exponent field of 2^(n-1), which is finite even where 2^n is not. */
  const float rounder = 12582912.0f + 126, shifted = clamped * 1.44269504f + rounder;
  const float n = shifted - rounder, r = clamped - n * ONNC_LN2_HIGH - n * ONNC_LN2_LOW;
  const float half_power = ONNC_BIT_CAST(float, ONNC_BIT_CAST(uint32_t, shifted) << 23);
  const float tail = (0.00138145604f * r + 0.00836873613f) * r + 0.041668389f;
  const float series = ((tail * r + 0.166665211f) * r + 0.49999994f) * (r * r) + r + 1;
  return x < min ? 0 : (series + series) * half_power;
}

/* x = 2^n m with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)). Within 3e-7. */
ONNC_INLINE float log_f32(float x) {
  const bool subnormal = x < 0x1p-126f;
  const int32_t bits = ONNC_BIT_CAST(int32_t, subnormal ? x * 0x1p23f : x);
  const int32_t root_half = 0x3f3504f3, exponent = (bits - root_half) >> 23;
  const float m = ONNC_BIT_CAST(float, (uint32_t)bits - ((uint32_t)exponent << 23));
  const float n = (float)exponent - (subnormal ? 23.0f : 0.0f);
  const float s = (m - 1) / (m + 1), z = s * s;
  const float tail = (((2.0f / 9 * z + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z;
  const float finite = n * ONNC_LN2_HIGH + (s + s + (s * tail + n * ONNC_LN2_LOW));
  const float positive = x < __builtin_inff() ? finite : x;
  return x > 0 ? positive : x == 0 ? -__builtin_inff() : __builtin_nanf("");
}

/* Within 3e-7; a result below 2e-38 may be 0. */
ONNC_INLINE float sigmoid_f32(float x) { return 1 / (1 + exp_f32(-x)); }

/* An odd function that is `inner` up to `limit`, where it has come to round to 1. */
ONNC_INLINE float onnc_saturate(float x, float limit, float inner) {
  return __builtin_fabsf(x) > limit ? __builtin_copysignf(1, x) : onnc_within(inner, -1, 1);
}

/* x P(x^2) / Q(x^2). Within 5e-7. */
ONNC_INLINE float tanh_f32(float x) {
  const float z = x * x;
  const float p = ((1.33546925e-8f * z + 2.06091063e-5f) * z + 0.00349558983f) * z + 0.133810267f;
  const float q = ((7.77657135e-7f * z + 0.000328563736f) * z + 0.0258769877f) * z + 0.467143416f;
  return onnc_saturate(x, 9, x * (p * z + 1) / (q * z + 1));
}

/* x P(x^2) / Q(x^2). Within 6e-7. */
ONNC_INLINE float erf_f32(float x) {
  const float z = x * x;
  const float p = ((2.05008632e-6f * z + 0.000284883427f) * z + 0.00376563915f) * z + 0.0527487919f;
  const float q = ((3.80917409e-5f * z + 0.00116254122f) * z + 0.0149692604f) * z + 0.114109315f;
  const float above = (p * z + 0.190406948f) * z + 1.12837911f;
  return onnc_saturate(x, 3.92f, x * above / ((q * z + 0.502076507f) * z + 1));
}

ONNC_INLINE double onnc_fraction(double x) { return x - __builtin_rint(x); }

/* x / 2 pi less the nearest whole number. The factor is in pieces of 29 bits, whose products with
   any float are exact. */
ONNC_INLINE double onnc_turns(float x) {
  const double turns = onnc_fraction(x * 0x1.45f306dp-3) + onnc_fraction(x * 0x1.9391054p-32) +
                       onnc_fraction(x * 0x1.4fe13abp-61) + onnc_fraction(x * 0x1.d1f534dp-90) +
                       onnc_fraction(x * 0x1.b81b6c5p-119);
  return onnc_fraction(turns) + x * 0x1.5993c439041fep-150;
}

/* For up to a quarter of a turn. */
ONNC_INLINE float onnc_sine(double turns) {
  const float r = (float)(turns * 6.283185307179586), z = r * r;
  return r +
         r * z * (((2.60528714e-06f * z - 0.00019809349f) * z + 0.00833306182f) * z - 0.166666597f);
}

/* Both within 3e-7, however large x is. */
ONNC_INLINE float sin_f32(float x) {
  const double turns = onnc_turns(x), mirrored = __builtin_copysign(0.5, turns) - turns;
  return x == 0 ? x
                : onnc_within(onnc_sine(__builtin_fabs(turns) > 0.25 ? mirrored : turns), -1, 1);
}

ONNC_INLINE float cos_f32(float x) {
  return x == 0 ? 1 : onnc_within(onnc_sine(0.25 - __builtin_fabs(onnc_turns(x))), -1, 1);
}

#endif
