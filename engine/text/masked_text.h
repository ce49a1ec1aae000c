#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace sluice {

// MarkedText as the tokenizer's stages pass it on: a mask byte for each byte of text, which is
// easier to slice and to carry through normalization than a list of ranges.
struct MaskedView {
  static constexpr char kPlain = 1;

  MaskedView Slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), mask.substr(begin, end - begin)};
  }
  bool HasPlain() const { return mask.find(kPlain) != mask.npos; }

  std::string_view text;
  std::string_view mask;  // kPlain or 0.
};

struct MaskedText {
  MaskedView view() const { return {text, mask}; }

  std::string text;
  std::string mask;
};

}  // namespace sluice
