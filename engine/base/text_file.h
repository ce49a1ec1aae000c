// Text as editors and shells save it.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace sluice {

// Turns UTF-8, or UTF-16 or UTF-32 that starts with a byte order mark, into UTF-8 without the mark.
// Refuses NUL bytes, the sign of UTF-16 without a mark. Line ends stay, and UTF-8 is not checked.
absl::StatusOr<std::string> DecodeText(std::string bytes);

// The same for a regular file. Errors name it.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path);

// Replaces CRLF and a lone CR with LF, as Python does when it reads text.
std::string WithUnixLineEnds(std::string text);

}  // namespace sluice
