#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "engine/text/utf8.h"

namespace sluice {

// The start of a client's text, as valid UTF-8, for quoting in an error.
inline std::string Excerpt(std::string_view text, size_t max_bytes = 100) {
  if (text.size() <= max_bytes) return RepairUtf8(text);
  text = text.substr(0, max_bytes);
  text.remove_suffix(UnfinishedUtf8Suffix(text));
  return RepairUtf8(text) + "...";
}

}  // namespace sluice
