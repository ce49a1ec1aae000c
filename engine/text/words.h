#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace sluice {

// Words that follow each other in a text. Passing many at once lets their lookups overlap.
struct Words {
  static constexpr size_t kMost = 128;

  size_t size() const { return bounds.size() - 1; }
  std::string_view operator[](size_t index) const {
    return {text.data() + bounds[index], bounds[index + 1] - bounds[index]};
  }

  std::string_view text;             // Shorter than 4 GiB.
  std::span<const uint32_t> bounds;  // Rising: where each word starts, and where the last ends.
};

using WordsSink = absl::FunctionRef<void(const Words&)>;

}  // namespace sluice
