#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace sluice {

// Text that knows which of its bytes came from a message and not from the chat template.
struct MarkedText {
  struct Range {
    size_t begin = 0;
    size_t end = 0;

    bool operator==(const Range&) const = default;
  };

  std::string text;
  // Ascending and disjoint. A special token's name that overlaps one of these stays plain text.
  std::vector<Range> plain;
};

}  // namespace sluice
