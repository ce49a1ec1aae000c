// The vector layer: all that differs between instruction sets.
//
// Code in this folder is compiled once for each set, in a namespace of its own. It calls no inline
// function from outside, since the linker could keep a copy that the processor cannot run.
#pragma once

#include <cstddef>
#include <cstdint>

// The compiler's flags choose the set. A test that emulates one defines these names itself, and
// supplies the intrinsics.
#if !defined(SLUICE_EMULATED)
#if defined(__AVX2__)
#include <immintrin.h>
#define SLUICE_AVX2
#elif defined(__aarch64__)
#include <arm_neon.h>
#define SLUICE_NEON
#endif
#if defined(__AVX512F__)
#define SLUICE_AVX512
#endif
#if defined(__AVX512VNNI__)
#define SLUICE_VNNI
#endif
#if defined(__ARM_FEATURE_DOTPROD)
#define SLUICE_NEON_DOT
#endif
#endif

#define SLUICE_INLINE [[gnu::always_inline]] inline
#if defined(SLUICE_KEEP_LOOPS)
#define SLUICE_UNROLL
#else
#define SLUICE_UNROLL _Pragma("GCC unroll 32")
#endif

namespace sluice::cpu::SLUICE_ISA {

#if defined(SLUICE_AVX512)
inline constexpr int kLanes = 16;
#elif defined(SLUICE_AVX2)
inline constexpr int kLanes = 8;
#else
inline constexpr int kLanes = 4;
#endif

inline constexpr int kPanelRows = 2 * kLanes;

// Where memory is the limit, a thread reads this many distant panels by turns, a few cache lines of
// each. A Zen 3 core then gets a third more than from one stream, and less again from eight.
inline constexpr int kStreams = 4;
// Further ahead, prefetches get in the way of the processor's own.
inline constexpr size_t kStreamAheadBytes = 768;

// `count` panels that lie `spacing` apart from `first` on.
struct PanelSet {
  int first;
  int spacing;
  int count;
};

// Deals `panels` out to kStreams runs, and calls visit(set) with one of each run at a time.
template <typename Visit>
SLUICE_INLINE void ForEachPanelSet(int panels, const Visit& visit) {
  const int spacing = (panels + kStreams - 1) / kStreams;
  for (int first = 0; first < spacing; ++first) {
    visit(PanelSet{first, spacing, (panels - first + spacing - 1) / spacing});
  }
}

// Three quarters of the vector registers.
#if defined(SLUICE_AVX512) || defined(SLUICE_NEON)
inline constexpr int kAccumulators = 24;
#else
inline constexpr int kAccumulators = 12;
#endif

#if defined(SLUICE_AVX2) || defined(SLUICE_NEON)
inline constexpr bool kFusedMultiplyAdd = true;
#else
inline constexpr bool kFusedMultiplyAdd = false;
#endif

using Vec = float __attribute__((vector_size(kLanes * 4)));
using Bits = uint32_t __attribute__((vector_size(kLanes * 4)));
using Halves = uint16_t __attribute__((vector_size(kLanes * 2)));

inline constexpr size_t kCacheLine = 64;
inline constexpr float kInfinity = __builtin_inff();

constexpr int Min(int a, int b) { return a < b ? a : b; }
constexpr int Max(int a, int b) { return a > b ? a : b; }

template <typename V = Vec>
SLUICE_INLINE V Load(const void* memory) {
  V value;
  __builtin_memcpy(&value, memory, sizeof(value));
  return value;
}

SLUICE_INLINE void Store(Vec value, float* memory) {
  __builtin_memcpy(memory, &value, sizeof(value));
}

// The address need not be valid.
template <size_t kBytes = 1>
SLUICE_INLINE void Prefetch(const void* memory) {
  SLUICE_UNROLL
  for (size_t offset = 0; offset < kBytes; offset += kCacheLine) {
    __builtin_prefetch(static_cast<const char*>(memory) + offset);
  }
}

// The same into L2, for what is needed much later.
SLUICE_INLINE void PrefetchFar(const void* memory) { __builtin_prefetch(memory, 0, 2); }

// x - 0 is x for every x, so this compiles to a plain broadcast; x + 0 would not.
SLUICE_INLINE Vec Broadcast(float x) { return x - Vec{}; }

SLUICE_INLINE Vec Abs(Vec x) {
  return reinterpret_cast<Vec>(reinterpret_cast<Bits>(x) & 0x7fffffff);
}

// a * b + c
SLUICE_INLINE Vec MultiplyAdd(Vec a, Vec b, Vec c) {
#if defined(SLUICE_AVX512)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(SLUICE_AVX2)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(SLUICE_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

SLUICE_INLINE Vec LoadFloat16(const void* memory) {
#if defined(SLUICE_AVX512)
  return _mm512_maskz_cvtph_ps(0xffff, Load<__m256i>(memory));
#elif defined(SLUICE_AVX2)
  return _mm256_cvtph_ps(Load<__m128i>(memory));
#elif defined(SLUICE_NEON)
  return vcvt_f32_f16(Load<float16x4_t>(memory));
#else
  const Bits half = __builtin_convertvector(Load<Halves>(memory), Bits);
  const Bits magnitude = half & 0x7fff;
  const auto scaled = reinterpret_cast<Bits>(reinterpret_cast<Vec>(magnitude << 13) * 0x1p112F);
  return reinterpret_cast<Vec>((magnitude >= 0x7c00 ? scaled | 0x7f800000 : scaled) |
                               (half & 0x8000) << 16);
#endif
}

// E4M3 has the bits of a float16 that is this many times smaller, subnormals included.
inline constexpr float kFloat8OverFloat16 = 256;

// E4M3 bytes, sign-extended to 16 bits and moved to their place in a float16. The exponent's top
// bit is left as a copy of the sign.
template <typename Result>
SLUICE_INLINE Result SpreadFloat8(const void* memory) {
#if defined(SLUICE_AVX2)
  if constexpr (sizeof(Result) == 32) {
    return reinterpret_cast<Result>(_mm256_cvtepi8_epi16(Load<__m128i>(memory))) << 7;
  } else {
    return reinterpret_cast<Result>(_mm_cvtepi8_epi16(_mm_loadu_si64(memory))) << 7;
  }
#else
  using Source = int8_t __attribute__((vector_size(kLanes)));
  return __builtin_convertvector(Load<Source>(memory), Result) << 7;
#endif
}

SLUICE_INLINE Vec LoadFloat8(const void* memory) {
  const auto spread = SpreadFloat8<Halves>(memory);
  // Only a NaN carries into the exponent's top bit, and so ends with it set.
  const Halves halves = spread ^ ((spread + 0x80) & 0x4000);
  return LoadFloat16(&halves) * kFloat8OverFloat16;
}

// Two vectors of E4M3 that is not NaN, over kFloat8OverFloat16.
SLUICE_INLINE void LoadSmallFloat8(const std::byte* memory, Vec& first, Vec& second) {
#if defined(SLUICE_AVX2) && !defined(SLUICE_AVX512)
  using Both = uint16_t __attribute__((vector_size(32)));
  Both halves = SpreadFloat8<Both>(memory) & 0xbfff;
  // Through memory, since Zen converts from a register on a port that the multiplications need.
  asm("" : "+m"(halves));
  first = LoadFloat16(&halves);
  second = LoadFloat16(reinterpret_cast<const Halves*>(&halves) + 1);
#else
  const Halves low = SpreadFloat8<Halves>(memory) & 0xbfff;
  const Halves high = SpreadFloat8<Halves>(memory + kLanes) & 0xbfff;
  first = LoadFloat16(&low);
  second = LoadFloat16(&high);
#endif
}

// The first `count` lanes from memory and `fill` in the others. `count` may be out of range.
SLUICE_INLINE Vec LoadFirst(const float* memory, int count, float fill = 0) {
  if (count >= kLanes) return Load(memory);
  Vec value = Broadcast(fill);
  for (int i = 0; i < count; ++i) value[i] = memory[i];
  return value;
}

SLUICE_INLINE void StoreFirst(Vec value, float* memory, int count) {
  if (count >= kLanes) return Store(value, memory);
  for (int i = 0; i < count; ++i) memory[i] = value[i];
}

// Adds up term(i) for i = 0, kLanes, ... below `count`; lanes past `count` must be 0. The order is
// that of 16 lanes whatever the vector's width, so that all sets give the same bits.
template <typename Term>
SLUICE_INLINE float Sum(int count, const Term& term) {
  constexpr int kWidth = 16;
  Vec sums[kWidth / kLanes] = {};
  for (int i = 0; i < count; i += kWidth) {
    SLUICE_UNROLL
    for (int part = 0; part < kWidth / kLanes; ++part) {
      if (i + part * kLanes < count) sums[part] += term(i + part * kLanes);
    }
  }
  using Quad = float __attribute__((vector_size(16)));
  Quad quads[4];
  __builtin_memcpy(quads, sums, sizeof(quads));
  const Quad quad = (quads[0] + quads[2]) + (quads[1] + quads[3]);
  return (quad[0] + quad[2]) + (quad[1] + quad[3]);
}

// e^x within 2 units in the last place. Exactly 0 below -87, so no result is subnormal.
SLUICE_INLINE Vec Exp(Vec x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  constexpr float kLog2High = 0.693359375F;
  constexpr float kLog2Low = -2.12194440e-4F;
  x = x > 88.0F ? Broadcast(88.0F) : x;
  const Vec shifted = MultiplyAdd(x, Broadcast(1.44269504F), Broadcast(kRounder));
  const Vec power = shifted - kRounder;
  Vec rest = MultiplyAdd(power, Broadcast(-kLog2High), x);
  rest = MultiplyAdd(power, Broadcast(-kLog2Low), rest);
  constexpr float kTaylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
  Vec series = Broadcast(1.0F / 5040);
  SLUICE_UNROLL
  for (const float coefficient : kTaylor)
    series = MultiplyAdd(series, rest, Broadcast(coefficient));
  const auto scale = reinterpret_cast<Vec>((reinterpret_cast<Bits>(shifted) + 127) << 23);
  return x < -87.0F ? Vec{} : series * scale;
}

// Calls run.operator()<n>() for an `n` from 1 to kLargest that is known only at run time.
template <int kLargest, typename Run>
SLUICE_INLINE void WithConstant(int n, const Run& run) {
  if constexpr (kLargest > 1) {
    if (n < kLargest) return WithConstant<kLargest - 1>(n, run);
  }
  run.template operator()<kLargest>();
}

}  // namespace sluice::cpu::SLUICE_ISA
