/* The polynomials are minimax fits. */
#include "float/elementary.h"

/* ln 2 in two parts. The first is so short that its product with any exponent is exact. */
#define LN2_HIGH 0.693359375f
#define LN2_LOW -2.12194440e-4f

ONNC_INLINE onnc_vf32 within(onnc_vf32 x, float bound) {
  return onnc_clamp(x, onnc_constant(-bound), onnc_constant(bound));
}

/* e^x = 2^n e^r with |r| <= ln(2)/2. Returns r, and in `power` 2^(n + excess), for x * sign. */
ONNC_INLINE onnc_vf32 reduce_exponent(onnc_vf32 x, const float sign, const int excess,
                                      onnc_vf32 *power) {
  /* This leaves the exponent field in the low bits. */
  const onnc_vf32 rounder = onnc_constant(ONNC_ROUNDER + 127 + excess);
  const onnc_vf32 shifted = onnc_madd(x, onnc_constant(sign * 1.44269504f), rounder);
  const onnc_vf32 n = shifted - rounder;
  *power = (onnc_vf32)((onnc_vu32)shifted << 23);
  return onnc_madd(n, onnc_constant(-sign * LN2_LOW),
                   onnc_madd(n, onnc_constant(-sign * LN2_HIGH), x));
}

/* 2^(n-1) is finite even where 2^n is not, and the series is twice e^r. */
ONNC_INLINE onnc_vf32 vector_exp(onnc_vf32 x) {
  const onnc_vf32 min = onnc_constant(-86.9f);
  onnc_vf32 half_power;
  const onnc_vf32 r = reduce_exponent(onnc_at_most(x, onnc_constant(89)), 1, -1, &half_power);
  const onnc_vf32 series =
      ONNC_POLYNOMIAL(r, 2 * 0.00138145604f, 2 * 0.00836873613f, 2 * 0.041668389f, 2 * 0.166665211f,
                      2 * 0.49999994f, 2, 2);
  return (onnc_vf32)((onnc_vi32)(series * half_power) & ~(x < min));
}

/* 2^n (e^r - 1) + (2^n - 1), in halves as above. Nothing cancels near 0, where n is 0. */
ONNC_INLINE onnc_vf32 vector_expm1(onnc_vf32 x) {
  onnc_vf32 half_power;
  x = onnc_clamp(x, onnc_constant(-20), onnc_constant(89));
  const onnc_vf32 r = reduce_exponent(x, 1, -1, &half_power);
  const onnc_vf32 tail =
      ONNC_POLYNOMIAL(r, 0.00138145604f, 0.00836873613f, 0.041668389f, 0.166665211f, 0.49999994f);
  const onnc_vf32 series = onnc_madd(tail, r * r, r);
  const onnc_vf32 half = onnc_madd(series, half_power, half_power - onnc_constant(0.5f));
  return half + half;
}

/* x = 2^n m with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)). */
ONNC_INLINE onnc_vf32 vector_log(onnc_vf32 x) {
  const onnc_vi32 is_subnormal = x < onnc_constant(0x1p-126f);
  const onnc_vi32 bits = (onnc_vi32)onnc_select(is_subnormal, x * onnc_constant(0x1p23f), x);
  const onnc_vi32 exponent = (bits - (onnc_vi32)onnc_constant(0.70710678f)) >> 23;
  const onnc_vf32 m = (onnc_vf32)((onnc_vu32)bits - ((onnc_vu32)exponent << 23));
  const onnc_vf32 n = onnc_to_f32(exponent - (is_subnormal & 23)), one = onnc_constant(1);
  const onnc_vf32 s = (m - one) / (m + one), z = s * s;
  const onnc_vf32 tail = ONNC_POLYNOMIAL(z, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3) * z;
  const onnc_vf32 low = s + s + onnc_madd(s, tail, n * onnc_constant(LN2_LOW));
  const onnc_vf32 infinity = onnc_constant(__builtin_inff());
  const onnc_vf32 positive =
      onnc_select(x < infinity, onnc_madd(n, onnc_constant(LN2_HIGH), low), x);
  return onnc_select(x > 0, positive,
                     onnc_select(x == 0, -infinity, onnc_constant(__builtin_nanf(""))));
}

/* 1 + e^-x. At the lower bound the power is infinite. */
ONNC_INLINE onnc_vf32 sigmoid_denominator(onnc_vf32 x) {
  onnc_vf32 power;
  x = onnc_clamp(x, onnc_constant(-88.7f), onnc_constant(20));
  const onnc_vf32 r = reduce_exponent(x, -1, 0, &power);
  const onnc_vf32 series =
      ONNC_POLYNOMIAL(r, -0.008290314f, 0.04189793f, -0.16667636f, 0.4999915f, -0.9999997f, 1);
  return onnc_madd(series, power, onnc_constant(1));
}

ONNC_INLINE onnc_vf32 vector_sigmoid(onnc_vf32 x) {
  return onnc_constant(1) / sigmoid_denominator(x);
}

/* x P(x^2) / Q(x^2), which at the bound has come to 1 or just beyond. */
ONNC_INLINE onnc_vf32 vector_tanh(onnc_vf32 x) {
  x = within(x, 9);
  const onnc_vf32 p =
      ONNC_POLYNOMIAL(x * x, 1.33546925e-8f, 2.06091063e-5f, 0.00349558983f, 0.133810267f, 1);
  const onnc_vf32 q =
      ONNC_POLYNOMIAL(x * x, 7.77657135e-7f, 0.000328563736f, 0.0258769877f, 0.467143416f, 1);
  return within(x * p / q, 1);
}

/* The same. */
ONNC_INLINE onnc_vf32 vector_erf(onnc_vf32 x) {
  x = within(x, 3.92f);
  const onnc_vf32 p = ONNC_POLYNOMIAL(x * x, 2.05008632e-6f, 0.000284883427f, 0.00376563915f,
                                      0.0527487919f, 0.190406948f, 1.12837911f);
  const onnc_vf32 q = ONNC_POLYNOMIAL(x * x, 3.80917409e-5f, 0.00116254122f, 0.0149692604f,
                                      0.114109315f, 0.502076507f, 1);
  return within(x * p / q, 1);
}

ONNC_INLINE onnc_vf32 vector_silu(onnc_vf32 x) { return x / sigmoid_denominator(x); }

/* x (1 + erf(x / sqrt 2)) / 2, with those factors in the coefficients of `vector_erf`. */
ONNC_INLINE onnc_vf32 vector_gelu(onnc_vf32 x) {
  const onnc_vf32 t = within(x, 5.5437f);
  const onnc_vf32 p = ONNC_POLYNOMIAL(t * t, 2.26504678e-08f, 6.29509385e-06f, 0.000166419311f,
                                      0.00466237856f, 0.033659511f, 0.39894226f);
  const onnc_vf32 q = ONNC_POLYNOMIAL(t * t, 1.1903669e-06f, 7.26588262e-05f, 0.00187115755f,
                                      0.0285273288f, 0.251038253f, 1);
  const onnc_vf32 gate = onnc_madd(t, p / q, onnc_constant(0.5f));
  return x * onnc_clamp(gate, onnc_constant(0), onnc_constant(1));
}

/* Clears the lanes of the last vector that lie beyond the block, and gives the block's end. */
ONNC_INLINE float *padded(float *x, int32_t count) {
  onnc_store(x + count, onnc_splat(0));
  return x + count;
}

#define ELEMENTARY(name)                                                                           \
  ONNC_INTERNAL void onnc_##name(float *x, int32_t count) {                                        \
    ONNC_ROLLED for (const float *end = padded(x, count); x < end; x += ONNC_LANES) {              \
      onnc_store(x, vector_##name(onnc_load(x)));                                                  \
    }                                                                                              \
  }
ELEMENTARY(exp)
ELEMENTARY(expm1)
ELEMENTARY(log)
ELEMENTARY(sigmoid)
ELEMENTARY(tanh)
ELEMENTARY(erf)

#define GATE(name)                                                                                 \
  ONNC_INTERNAL void onnc_##name##_rows(float *x, int32_t rows, int32_t row_stride,                \
                                        int32_t columns) {                                         \
    const int32_t whole = columns & -ONNC_LANES;                                                   \
    ONNC_ROLLED for (; rows > 0; rows--, x += row_stride) {                                        \
      ONNC_ROLLED for (float *at = x; at < x + whole; at += ONNC_LANES) {                          \
        onnc_store(at, vector_##name(onnc_load(at)));                                              \
      }                                                                                            \
      if (whole == columns) continue;                                                              \
      const onnc_vf32 rest = onnc_load_partial(x + whole, columns - whole);                        \
      onnc_store_partial(x + whole, vector_##name(rest), columns - whole);                         \
    }                                                                                              \
  }                                                                                                \
  ONNC_INTERNAL void onnc_##name(float *x, int32_t count) { onnc_##name##_rows(x, 1, 0, count); }
GATE(silu)
GATE(gelu)

/* ---- Sine and cosine ---- */

#define LARGE_ANGLE 8192

/* The angle of up to a quarter of a turn with the same sine as x, or with `cosine` the one whose
   sine is x's cosine. Pi is in pieces of 11 bits, whose products with the half turns of an angle
   that is not large are exact. */
ONNC_INLINE onnc_vf32 reduce_angle(onnc_vf32 x, const bool cosine) {
  static const float pi[] = {0x1.92p1f, 0x1.fb4p-11f, 0x1.444p-23f, 0x1.68c234p-38f};
  const onnc_vf32 rounder = onnc_constant(ONNC_ROUNDER), half = onnc_constant(0.5f);
  const onnc_vf32 half_turns = x * onnc_constant(0.318309886f);
  const onnc_vf32 shifted = (cosine ? half_turns + half : half_turns) + rounder;
  const onnc_vf32 n = cosine ? shifted - rounder - half : shifted - rounder;
  ONNC_UNROLLED for (int i = 0; i < 4; i++) x = onnc_madd(n, onnc_constant(-pi[i]), x);
  return (onnc_vf32)((onnc_vu32)x ^ (onnc_vu32)shifted << 31);
}

ONNC_INLINE double fraction(double x) { return x - __builtin_rint(x); }

/* The same for any angle. 1 / 2 pi is in pieces of 29 bits, whose products with floats are exact.
 */
ONNC_NOINLINE float reduce_large_angle(float x, bool cosine) {
  const double most = fraction(x * 0x1.45f306dp-3) + fraction(x * 0x1.9391054p-32) +
                      fraction(x * 0x1.4fe13abp-61) + fraction(x * 0x1.d1f534dp-90) +
                      fraction(x * 0x1.b81b6c5p-119);
  const double turns = fraction(most) + x * 0x1.5993c439041fep-150, size = __builtin_fabs(turns);
  const double mirrored = size > 0.25 ? __builtin_copysign(0.5, turns) - turns : turns;
  return (float)((cosine ? 0.25 - size : mirrored) * 6.283185307179586);
}

ONNC_INLINE void sines(float *first, int32_t count, const bool cosine) {
  const float *end = padded(first, count);
  const bool has_large = !(onnc_magnitude(first, 1, 0, count) <= LARGE_ANGLE);
  ONNC_ROLLED for (float *x = first; x < end; x += ONNC_LANES) {
    const onnc_vf32 angles = onnc_load(x);
    onnc_store(x, reduce_angle(angles, cosine));
    if (!has_large) continue;
    ONNC_UNROLLED for (int i = 0; i < ONNC_LANES; i++) {
      if (__builtin_fabsf(angles[i]) > LARGE_ANGLE) x[i] = reduce_large_angle(angles[i], cosine);
    }
  }
  ONNC_ROLLED for (float *x = first; x < end; x += ONNC_LANES) {
    const onnc_vf32 r = onnc_load(x);
    /* At a quarter of a turn this comes to 1, or just beyond. */
    const onnc_vf32 ratio =
        ONNC_POLYNOMIAL(r * r, 2.6055e-06f, -0.00019809349f, 0.00833306182f, -0.166666597f, 1);
    onnc_store(x, within(r * ratio, 1));
  }
}

ONNC_INTERNAL void onnc_sin(float *x, int32_t count) { sines(x, count, false); }
ONNC_INTERNAL void onnc_cos(float *x, int32_t count) { sines(x, count, true); }
