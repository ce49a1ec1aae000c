#include "engine/base/text_file.h"

#include <iconv.h>

#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/strings/str_replace.h"
#include "engine/base/files.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

using namespace std::string_view_literals;

// iconv's name of the encoding, or null for UTF-8.
const char* MarkedEncoding(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return "UTF-16";
  return nullptr;
}

absl::StatusOr<std::string> ToUtf8(std::string bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return InvalidArgument("this system cannot decode ", encoding, ". Save it as UTF-8.");
  }
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) {
    return InvalidArgument("not valid ", encoding, " at byte ", bytes.size() - in_left);
  }
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

absl::StatusOr<std::string> DecodeText(std::string bytes) {
  constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
  if (const char* encoding = MarkedEncoding(bytes)) {
    ASSIGN_OR_RETURN(bytes, ToUtf8(std::move(bytes), encoding));
  }
  if (bytes.starts_with(kUtf8Mark)) bytes.erase(0, kUtf8Mark.size());
  if (bytes.find('\0') != bytes.npos) {
    return InvalidArgument(
        "it holds NUL bytes, so it is UTF-16 without a byte order mark, or not text. Save it as "
        "UTF-8.");
  }
  return bytes;
}

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
  absl::StatusOr<std::string> text = DecodeText(std::move(bytes));
  if (!text.ok()) return WithContext(text.status(), path.string());
  return text;
}

std::string WithUnixLineEnds(std::string text) {
  if (text.find('\r') == text.npos) return text;
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace sluice
