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

/* Not __builtin_cpu_supports, for which a program would have to link with the compiler's runtime.
 */
ONNC_INLINE bool onnc_ask_for_avx2(void) {
  enum { SAVES_XMM_AND_YMM = 6 };
  const uint32_t needed = bit_OSXSAVE | bit_AVX | bit_FMA;
  uint32_t a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || (c & needed) != needed) return false;
  __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  if ((a & SAVES_XMM_AND_YMM) != SAVES_XMM_AND_YMM) return false;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_AVX2;
}

/* With FMA. The answer is kept, since in a virtual machine each question takes microseconds. */
ONNC_INLINE bool onnc_has_avx2(void) {
  static _Atomic int answer = -1;
  if (answer < 0) answer = onnc_ask_for_avx2();
  return answer;
}
#endif
