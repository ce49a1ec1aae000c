// Transposition in 16-byte vectors, which every processor has.
#pragma once

#include <cstddef>
#include <cstring>
#include <utility>

namespace sluice::cpu {

template <typename Element>
inline constexpr int kSquareSide = 16 / sizeof(Element);

// out[c * stride + r] = rows[r][first_column + c], for r and c below kSquareSide.
template <typename Element>
void TransposeSquare(const Element* const* rows, int first_column, Element* out, size_t stride) {
  constexpr int kSide = kSquareSide<Element>;
  using Line [[gnu::vector_size(16)]] = Element;
  // Elements of a and b by turns, from kFirst on.
  const auto zip = []<int kFirst, int... kIndex>(Line a, Line b,
                                                 std::integer_sequence<int, kIndex...>) -> Line {
    return __builtin_shufflevector(a, b, (kFirst + kIndex / 2 + kIndex % 2 * kSide)...);
  };
  constexpr auto kIndices = std::make_integer_sequence<int, kSide>();
  Line lines[kSide];
#pragma GCC unroll 16
  for (int r = 0; r < kSide; ++r) std::memcpy(&lines[r], rows[r] + first_column, sizeof(Line));
  // Each round rotates the bits of an element's index by one.
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
    Line zipped[kSide];
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      zipped[2 * i] = zip.template operator()<0>(lines[i], lines[i + kSide / 2], kIndices);
      zipped[2 * i + 1] =
          zip.template operator()<kSide / 2>(lines[i], lines[i + kSide / 2], kIndices);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) lines[i] = zipped[i];
  }
#pragma GCC unroll 16
  for (int c = 0; c < kSide; ++c) std::memcpy(out + c * stride, &lines[c], sizeof(Line));
}

}  // namespace sluice::cpu
