// Comes before kernels/cpu/simd's sources, to run AVX-512 or NEON on a processor with AVX2 by means
// of SIMDe. The build says which, with the names that vec.h would derive from the compiler's flags.
#pragma once

#define SLUICE_EMULATED
#define SIMDE_ENABLE_NATIVE_ALIASES

#if defined(SLUICE_AVX512)
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/mov.h>
#include <simde/x86/avx512/shuffle.h>

// SIMDe 0.7 lacks this one.
#undef _mm512_maskz_cvtph_ps
#define _mm512_maskz_cvtph_ps WidenHalves  // NOLINT(bugprone-reserved-identifier)
static inline simde__m512 WidenHalves(simde__mmask16 mask, __m256i halves) {
  const __m256 both[] = {_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
                         _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
  return simde_mm512_maskz_mov_ps(mask, __builtin_bit_cast(simde__m512, both));
}
#else
#include <simde/arm/neon/cvt.h>
#include <simde/arm/neon/dot.h>
#include <simde/arm/neon/fma.h>
#include <simde/arm/neon/get_high.h>
#include <simde/arm/neon/get_low.h>
#include <simde/arm/neon/mull.h>
#include <simde/arm/neon/padd.h>
#include <simde/arm/neon/qtbl.h>
#endif
