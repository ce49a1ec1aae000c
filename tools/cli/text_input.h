// Text from flags and files.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sluice::cli {

inline constexpr char kStandardInput[] = "-";

// How messages name the file.
std::string DisplayName(const std::string& path);

// A file, a pipe or kStandardInput, decoded as DecodeText does. Its lines end with "\n".
absl::StatusOr<std::string> ReadText(const std::string& path);

// The same as one prompt: checked, and without the newline that ends the file.
absl::StatusOr<std::string> ReadPrompt(const std::string& path);

// Replaces \n, \r, \t, \', \", \\ and \xHH, as llama.cpp does. Any other backslash stays.
std::string Unescaped(std::string_view text);

}  // namespace sluice::cli
