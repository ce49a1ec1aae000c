// The vector layer's integer products. Each 32-bit lane belongs to one row of weights.
#pragma once

#include "kernels/cpu/simd/vec.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace sluice::cpu::SLUICE_ISA {

using Ints = int32_t __attribute__((vector_size(kLanes * 4)));
using Shorts = int16_t __attribute__((vector_size(kLanes * 4)));
using WrappingShorts = uint16_t __attribute__((vector_size(kLanes * 4)));
using Bytes = uint8_t __attribute__((vector_size(kLanes * 4)));

// How a step multiplies a vector of levels by a word of inputs, and what its partial sums are.
enum class Dot {
  kQuads,   // Four bytes by four bytes, into 32 bits.
  kPairs,   // The same into two wrapping 16-bit sums, of the low and of the high pair.
  kHalves,  // Two 16-bit numbers by two, into 32 bits. For levels on which pairs would saturate.
};

#if defined(SLUICE_VNNI) || defined(SLUICE_NEON_DOT)
inline constexpr bool kHasQuadDots = true;
#else
inline constexpr bool kHasQuadDots = false;
#endif

// Whether Dot::kQuads takes levels as signed bytes. Inputs always are.
#if defined(SLUICE_NEON_DOT)
inline constexpr bool kSignedQuadDots = true;
#else
inline constexpr bool kSignedQuadDots = false;
#endif

template <typename To, typename From>
SLUICE_INLINE To As(From value) {
  return __builtin_bit_cast(To, value);
}

SLUICE_INLINE Bits BroadcastWord(const void* memory) { return Load<uint32_t>(memory) + Bits{}; }

SLUICE_INLINE Vec ToFloats(Bits sums) { return __builtin_convertvector(As<Ints>(sums), Vec); }

// Keeps the compiler from regrouping a chain of additions, which would spill its terms.
SLUICE_INLINE Bits Pinned(Bits value) {
#if defined(__x86_64__) && !defined(SLUICE_EMULATED)
  asm("" : "+v"(value));
#elif defined(__aarch64__) && !defined(SLUICE_EMULATED)
  asm("" : "+w"(value));
#endif
  return value;
}

// sum + a.low * b.low + a.high * b.high, of signed 16-bit halves.
SLUICE_INLINE Bits AddHalfProducts(Bits sum, Bits a, Bits b) {
#if defined(SLUICE_VNNI)
  return As<Bits>(_mm512_dpwssd_epi32(As<__m512i>(sum), As<__m512i>(a), As<__m512i>(b)));
#elif defined(SLUICE_AVX2)
  return sum + As<Bits>(_mm256_madd_epi16(As<__m256i>(a), As<__m256i>(b)));
#elif defined(SLUICE_NEON)
  const auto x = As<int16x8_t>(a);
  const auto y = As<int16x8_t>(b);
  return sum + As<Bits>(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)),
                                   vmull_s16(vget_high_s16(x), vget_high_s16(y))));
#elif defined(__SSE2__)
  return sum + As<Bits>(_mm_madd_epi16(As<__m128i>(a), As<__m128i>(b)));
#else
  const auto low = [](Bits x) { return As<Ints>(x << 16) >> 16; };
  const auto high = [](Bits x) { return As<Ints>(x) >> 16; };
  return sum + As<Bits>(low(a) * low(b)) + As<Bits>(high(a) * high(b));
#endif
}

// One step. Inputs lie within +-127, and levels for Dot::kPairs are below 128.
template <Dot kDot>
SLUICE_INLINE Bits AddProducts(Bits partial, Bits levels, Bits inputs) {
  if constexpr (kDot == Dot::kHalves) return AddHalfProducts(partial, levels, inputs);
#if defined(SLUICE_VNNI)
  return As<Bits>(
      _mm512_dpbusd_epi32(As<__m512i>(partial), As<__m512i>(levels), As<__m512i>(inputs)));
#elif defined(SLUICE_NEON_DOT)
  return As<Bits>(vdotq_s32(As<int32x4_t>(partial), As<int8x16_t>(levels), As<int8x16_t>(inputs)));
#elif defined(SLUICE_AVX2)
  const __m256i pairs = _mm256_maddubs_epi16(As<__m256i>(levels), As<__m256i>(inputs));
  return As<Bits>(As<WrappingShorts>(partial) + As<WrappingShorts>(pairs));
#else
  const auto odd = [](Bits x) { return As<WrappingShorts>(As<Shorts>(x) >> 8); };
  const auto even = [&](Bits x) { return odd(x << 8); };
  return As<Bits>(As<WrappingShorts>(partial) + even(levels) * even(inputs) +
                  odd(levels) * odd(inputs));
#endif
}

// The signed byte `index` of each lane, as AddMultiple takes it.
SLUICE_INLINE Bits MultiplierFrom(Bits quads, int index) {
#if defined(SLUICE_VNNI) || defined(SLUICE_NEON_DOT)
  return As<Bits>(As<Ints>(quads << (24 - 8 * index)) >> 24);
#elif defined(SLUICE_AVX2)
  const Bits sources = (Bits{0, 4, 8, 12, 0, 4, 8, 12} + index) * 0x01010101;
  return As<Bits>(As<Shorts>(_mm256_shuffle_epi8(As<__m256i>(quads), As<__m256i>(sources))) >> 8);
#else
  const Bits top = quads << (24 - 8 * index);
  return As<Bits>(As<Shorts>((top & 0xffff0000) | top >> 16) >> 8);
#endif
}

// total + partial * multiplier.
template <Dot kDot>
SLUICE_INLINE Bits AddMultiple(Bits total, Bits partial, Bits multiplier) {
  static_assert(kDot != Dot::kHalves);
  return kDot == Dot::kPairs ? AddHalfProducts(total, partial, multiplier)
                             : total + partial * multiplier;
}

template <Dot kDot>
SLUICE_INLINE Bits AddPartial(Bits total, Bits partial) {
  return kDot == Dot::kPairs ? AddHalfProducts(total, partial, 0x10001 + Bits{}) : total + partial;
}

// Replaces each byte, which is below 16, by that entry of the table.
SLUICE_INLINE Bits LookUp(const void* table, Bits indices) {
#if defined(SLUICE_VNNI)
  const __m512i entries = _mm512_maskz_broadcast_i32x4(0xffff, Load<__m128i>(table));
  return As<Bits>(_mm512_shuffle_epi8(entries, As<__m512i>(indices)));
#elif defined(SLUICE_AVX2)
  const __m256i entries = _mm256_broadcastsi128_si256(Load<__m128i>(table));
  return As<Bits>(_mm256_shuffle_epi8(entries, As<__m256i>(indices)));
#elif defined(SLUICE_NEON)
  return As<Bits>(vqtbl1q_u8(Load<uint8x16_t>(table), As<uint8x16_t>(indices)));
#else
  Bytes found = {};
  SLUICE_UNROLL
  for (uint8_t i = 0; i < 16; ++i) {
    found |= As<Bytes>(As<Bytes>(indices) == i) & static_cast<const uint8_t*>(table)[i];
  }
  return As<Bits>(found);
#endif
}

}  // namespace sluice::cpu::SLUICE_ISA
