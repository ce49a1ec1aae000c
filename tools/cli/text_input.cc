#include "tools/cli/text_input.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "engine/base/files.h"
#include "engine/base/status.h"
#include "engine/base/text_file.h"
#include "engine/text/utf8.h"

namespace sluice::cli {
namespace {

absl::StatusOr<std::string> ReadBytes(const std::string& path) {
  const int file =
      path == kStandardInput ? dup(STDIN_FILENO) : open(ExpandHome(path).c_str(), O_RDONLY);
  if (file < 0) return InvalidArgument(strerror(errno));
  const absl::Cleanup closer = [file] { close(file); };
  std::string bytes;
  std::array<char, 1 << 16> buffer = {};
  for (ssize_t count = 0; (count = read(file, buffer.data(), buffer.size())) != 0;) {
    if (count < 0) return InvalidArgument(strerror(errno));
    bytes.append(buffer.data(), count);
  }
  return bytes;
}

absl::StatusOr<std::string> ReadAndDecode(const std::string& path) {
  ASSIGN_OR_RETURN(std::string bytes, ReadBytes(path));
  ASSIGN_OR_RETURN(std::string text, DecodeText(std::move(bytes)));
  return WithUnixLineEnds(std::move(text));
}

}  // namespace

std::string DisplayName(const std::string& path) {
  return path == kStandardInput ? "standard input" : path;
}

absl::StatusOr<std::string> ReadText(const std::string& path) {
  absl::StatusOr<std::string> text = ReadAndDecode(path);
  RETURN_IF_ERROR(WithContext(text.status(), DisplayName(path)));
  return text;
}

absl::StatusOr<std::string> ReadPrompt(const std::string& path) {
  ASSIGN_OR_RETURN(std::string text, ReadText(path));
  RETURN_IF_ERROR(WithContext(ValidateUtf8(text), DisplayName(path)));
  if (text.ends_with('\n')) text.pop_back();
  if (text.empty()) return InvalidArgument(DisplayName(path), " is empty");
  return text;
}

std::string Unescaped(std::string_view text) {
  constexpr std::string_view kLetters = "nrt'\"\\";
  constexpr std::string_view kMeanings = "\n\r\t'\"\\";
  std::string result;
  while (!text.empty()) {
    size_t length = 1;
    const bool escape = text.size() > 1 && text[0] == '\\';
    if (escape && kLetters.find(text[1]) != kLetters.npos) {
      result += kMeanings[kLetters.find(text[1])];
      length = 2;
    } else if (escape && text.size() > 3 && text[1] == 'x' && absl::ascii_isxdigit(text[2]) &&
               absl::ascii_isxdigit(text[3])) {
      result += static_cast<char>(std::stoi(std::string(text.substr(2, 2)), nullptr, 16));
      length = 4;
    } else {
      result += text[0];
    }
    text.remove_prefix(length);
  }
  return result;
}

}  // namespace sluice::cli
