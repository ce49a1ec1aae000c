#include "engine/base/one_line.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "engine/base/json.h"

namespace sluice {
namespace {

// The first and last of each, in UTF-8, which sorts as code points do.
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kWideControls = {{
    {"\xC2\x80", "\xC2\x9F"},          // C1
    {"\xE2\x80\xA8", "\xE2\x80\xAE"},  // Line and paragraph separators; overrides of direction
    {"\xE2\x81\xA6", "\xE2\x81\xA9"},  // Isolates of direction
}};

// In bytes, of the control character that starts `text`. 0 for any other.
size_t ControlLength(std::string_view text) {
  if (absl::ascii_isascii(text.front())) return absl::ascii_iscntrl(text.front()) ? 1 : 0;
  for (const auto& [first, last] : kWideControls) {
    const std::string_view start = text.substr(0, first.size());
    if (first <= start && start <= last) return start.size();
  }
  return 0;
}

// DumpJson replaces the broken bytes.
std::string ValidUtf8(std::string_view text) {
  if (std::ranges::all_of(text, absl::ascii_isascii)) return std::string(text);
  return ParseJson(DumpJson(std::string(text))).value_or("").get<std::string>();
}

}  // namespace

std::string OnOneLine(std::string_view text) {
  const std::string valid = ValidUtf8(text);
  std::string line;
  for (std::string_view rest = valid; !rest.empty();) {
    const size_t length = ControlLength(rest);
    if (length == 0) line += rest.front();
    for (const unsigned char byte : rest.substr(0, length)) {
      absl::StrAppendFormat(&line, "\\x%02x", byte);
    }
    rest.remove_prefix(std::max<size_t>(length, 1));
  }
  return line;
}

}  // namespace sluice
