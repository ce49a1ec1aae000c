#include "tools/client/sse.h"

#include <utility>

#include "engine/base/files.h"

namespace sluice {

absl::StatusOr<std::vector<std::string>> SseParser::Feed(std::string_view bytes) {
  std::vector<std::string> events;
  for (const char c : bytes) {
    const bool completes_crlf = std::exchange(after_carriage_return_, c == '\r') && c == '\n';
    if (c != '\r' && c != '\n') {
      line_.push_back(c);
    } else if (!completes_crlf) {
      EndLine(events);
    }
  }
  if (line_.size() + data_.size() > kMaxEventBytes) {
    return absl::ResourceExhaustedError("an event is over " + FormatBytes(kMaxEventBytes));
  }
  return events;
}

void SseParser::EndLine(std::vector<std::string>& events) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";  // May start the stream.
  if (line_.starts_with(kByteOrderMark)) line_.erase(0, kByteOrderMark.size());
  if (line_.empty() && !data_.empty()) {
    data_.pop_back();
    events.push_back(std::exchange(data_, {}));
  } else if (line_.starts_with("data:")) {
    std::string_view value = std::string_view(line_).substr(line_.find(':') + 1);
    if (value.starts_with(' ')) value.remove_prefix(1);
    data_.append(value).push_back('\n');
  }
  line_.clear();
}

}  // namespace sluice
