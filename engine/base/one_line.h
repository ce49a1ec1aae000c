#pragma once

#include <string>
#include <string_view>

namespace sluice {

// Makes anyone's text safe for a line of a log or a terminal. Whatever could end the line, reorder
// it or steer the terminal is spelt in bytes, as "\x1b". Bytes that are not UTF-8 become U+FFFD.
std::string OnOneLine(std::string_view text);

}  // namespace sluice
