/* What the processor that runs a native library can do. */
#pragma once

#include "onnc.h"

/* For a library that is compiled by other means, for one instruction set. */
#if defined(__AVX2__)
#define ONNC_COMPILED_FOR "avx2"
#elif defined(__x86_64__)
#define ONNC_COMPILED_FOR "sse2"
#elif defined(__aarch64__)
#define ONNC_COMPILED_FOR "neon"
#else
#define ONNC_COMPILED_FOR "native"
#endif

#ifdef __x86_64__
#include <cpuid.h>

typedef enum { ONNC_SSE2, ONNC_AVX2, ONNC_AVX512 } onnc_x86_level;

ONNC_INLINE bool onnc_has_all(uint32_t bits, uint32_t needed) { return (bits & needed) == needed; }

/* Not __builtin_cpu_supports, for which a program would have to link with the compiler's runtime.
 */
ONNC_INLINE onnc_x86_level onnc_ask_for_level(void) {
  enum { SAVES_XMM_AND_YMM = 0x06, SAVES_MASKS_AND_ZMM = 0xe0 };
  uint32_t a, b, c, d, saved;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !onnc_has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA))
    return ONNC_SSE2;
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!onnc_has_all(saved, SAVES_XMM_AND_YMM)) return ONNC_SSE2;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return ONNC_SSE2;
  const uint32_t avx512 = bit_AVX512F | bit_AVX512VL | bit_AVX512BW | bit_AVX512DQ;
  const bool has_avx512 = onnc_has_all(b, avx512) && c & bit_AVX512VNNI;
  return has_avx512 && onnc_has_all(saved, SAVES_MASKS_AND_ZMM) ? ONNC_AVX512 : ONNC_AVX2;
}

/* The answer is kept, since in a virtual machine each question takes microseconds. */
ONNC_INLINE int onnc_level(void) {
  static _Atomic int answer = -1;
  if (answer < 0) answer = onnc_ask_for_level();
  return answer;
}

ONNC_INLINE bool onnc_has_avx2(void) { return onnc_level() >= ONNC_AVX2; }
ONNC_INLINE bool onnc_has_avx512(void) { return onnc_level() >= ONNC_AVX512; }
#endif
