/* Elementary functions of float32, without branches or tables, so that loops over them vectorise.

   The polynomials are minimax fits. The bounds are relative errors against float64, which
   tests/kernels/test_elementary.py checks. NaN gives NaN. */
#ifndef ONNC_ELEMENTARY_H
#define ONNC_ELEMENTARY_H

#include "vector.h"

/* ln 2 in two parts. The first is so short that its product with any exponent is exact. */
#define ONNC_LN2_HIGH 0.693359375f
#define ONNC_LN2_LOW -2.12194440e-4f

#define K onnc_constant

ONNC_INLINE float onnc_within(float x, float low, float high) {
  x = x < low ? low : x;
  return high < x ? high : x;
}

/* Horner's rule, from the highest power down. */
#define ONNC_POLYNOMIAL(x, ...)                                                                    \
  onnc_horner(x, (const float[]){__VA_ARGS__}, sizeof (float[]){__VA_ARGS__} / sizeof(float))
ONNC_INLINE float onnc_horner(float x, const float *coefficients, const int count) {
  float sum = K(coefficients[0]);
  ONNC_UNROLLED for (int i = 1; i < count; i++) sum = sum * x + K(coefficients[i]);
  return sum;
}

/* e^x = 2^n e^r with |r| <= ln(2)/2. Within 2e-7; a result below 2e-38 is 0. */
ONNC_INLINE float exp_f32(float x) {
  const float min = K(-86.9f), clamped = onnc_within(x, min, K(89));
  /* Adding 1.5 * 2^23 rounds to a whole number, and leaves that in the low bits. The 126 on top
     makes those the exponent field of 2^(n-1), which is finite even where 2^n is not. */
  const float rounder = K(12582912.0f + 126), shifted = clamped * K(1.44269504f) + rounder;
  const float n = shifted - rounder, r = clamped - n * K(ONNC_LN2_HIGH) - n * K(ONNC_LN2_LOW);
  const float half_power = ONNC_BIT_CAST(float, ONNC_BIT_CAST(uint32_t, shifted) << 23);
  const float tail =
      ONNC_POLYNOMIAL(r, 0.00138145604f, 0.00836873613f, 0.041668389f, 0.166665211f, 0.49999994f);
  const float series = tail * (r * r) + r + K(1);
  return x < min ? 0 : (series + series) * half_power;
}

/* x = 2^n m with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)). Within 3e-7. */
ONNC_INLINE float log_f32(float x) {
  const bool subnormal = x < 0x1p-126f;
  const int32_t bits = ONNC_BIT_CAST(int32_t, subnormal ? x * 0x1p23f : x);
  const int32_t root_half = 0x3f3504f3, exponent = (bits - root_half) >> 23;
  const float m = ONNC_BIT_CAST(float, (uint32_t)bits - ((uint32_t)exponent << 23));
  const float n = (float)exponent - (subnormal ? 23.0f : 0.0f);
  const float s = (m - K(1)) / (m + K(1)), z = s * s;
  const float tail = ONNC_POLYNOMIAL(z, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3) * z;
  const float finite = n * K(ONNC_LN2_HIGH) + (s + s + (s * tail + n * K(ONNC_LN2_LOW)));
  const float positive = x < __builtin_inff() ? finite : x;
  return x > 0 ? positive : x == 0 ? -__builtin_inff() : __builtin_nanf("");
}

/* Within 3e-7; a result below 2e-38 may be 0. */
ONNC_INLINE float sigmoid_f32(float x) { return K(1) / (K(1) + exp_f32(-x)); }

/* x P(x^2) / Q(x^2). Within 5e-7. At the limits it has come to 1, or just beyond. */
ONNC_INLINE float tanh_f32(float x) {
  const float clamped = onnc_within(x, K(-9), K(9)), z = clamped * clamped;
  const float p =
      ONNC_POLYNOMIAL(z, 1.33546925e-8f, 2.06091063e-5f, 0.00349558983f, 0.133810267f, 1);
  const float q =
      ONNC_POLYNOMIAL(z, 7.77657135e-7f, 0.000328563736f, 0.0258769877f, 0.467143416f, 1);
  return onnc_within(clamped * p / q, K(-1), K(1));
}

/* The same. Within 6e-7. */
ONNC_INLINE float erf_f32(float x) {
  const float clamped = onnc_within(x, K(-3.92f), K(3.92f)), z = clamped * clamped;
  const float p = ONNC_POLYNOMIAL(z, 2.05008632e-6f, 0.000284883427f, 0.00376563915f, 0.0527487919f,
                                  0.190406948f, 1.12837911f);
  const float q = ONNC_POLYNOMIAL(z, 3.80917409e-5f, 0.00116254122f, 0.0149692604f, 0.114109315f,
                                  0.502076507f, 1);
  return onnc_within(clamped * p / q, K(-1), K(1));
}

/* ---- Sine and cosine: both within 3e-7, however large the angle ---- */

/* For up to a quarter of a turn. */
ONNC_INLINE float onnc_sine(float r) {
  const float ratio =
      ONNC_POLYNOMIAL(r * r, 2.60528714e-06f, -0.00019809349f, 0.00833306182f, -0.166666597f, 1);
  return onnc_within(r * ratio, K(-1), K(1));
}

ONNC_INLINE bool is_large_angle(float x) { return __builtin_fabsf(x) > K(8192); }

/* The angle with the same sine as x, or with `cosine` the one whose sine is x's cosine. Pi is in
   pieces of 11 bits, whose products with the half turns of an angle that is not large are exact. */
ONNC_INLINE float onnc_reduce_small(float x, const bool cosine) {
  const float rounder = K(12582912.0f), half_turns = x * K(0.318309886f);
  const float shifted = (cosine ? half_turns + K(0.5f) : half_turns) + rounder;
  const float n = cosine ? shifted - rounder - K(0.5f) : shifted - rounder;
  const float r =
      x - n * K(0x1.92p1f) - n * K(0x1.fb4p-11f) - n * K(0x1.444p-23f) - n * K(0x1.68c234p-38f);
  return ONNC_BIT_CAST(float, ONNC_BIT_CAST(uint32_t, r) ^ ONNC_BIT_CAST(uint32_t, shifted) << 31);
}

ONNC_INLINE double onnc_fraction(double x) { return x - __builtin_rint(x); }

/* The same for any angle. 1 / 2 pi is in pieces of 29 bits, whose products with a float are exact.
 */
ONNC_INLINE float onnc_reduce_large(float x, const bool cosine) {
  const double most = onnc_fraction(x * 0x1.45f306dp-3) + onnc_fraction(x * 0x1.9391054p-32) +
                      onnc_fraction(x * 0x1.4fe13abp-61) + onnc_fraction(x * 0x1.d1f534dp-90) +
                      onnc_fraction(x * 0x1.b81b6c5p-119);
  const double turns = onnc_fraction(most) + x * 0x1.5993c439041fep-150,
               size = __builtin_fabs(turns);
  const double mirrored = size > 0.25 ? __builtin_copysign(0.5, turns) - turns : turns;
  return (float)((cosine ? 0.25 - size : mirrored) * 6.283185307179586);
}

ONNC_INLINE float onnc_reduce(float x, const bool cosine) {
  const float small = onnc_reduce_small(x, cosine), large = onnc_reduce_large(x, cosine);
  return is_large_angle(x) ? large : small;
}

/* Several times as fast as the general two, and with the same bits where the angle is not large. */
ONNC_INLINE float small_sin_f32(float x) { return onnc_sine(onnc_reduce_small(x, false)); }
ONNC_INLINE float small_cos_f32(float x) {
  const float cosine = onnc_sine(onnc_reduce_small(x, true));
  return x == 0 ? 1 : cosine;
}

ONNC_INLINE float sin_f32(float x) { return onnc_sine(onnc_reduce(x, false)); }
ONNC_INLINE float cos_f32(float x) {
  const float cosine = onnc_sine(onnc_reduce(x, true));
  return x == 0 ? 1 : cosine;
}

#undef K
#endif
