#include "router/tools/call_parser.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/base/limits.h"

namespace sluice {
namespace {

// Enough for a name, a call id and the markers around them.
constexpr size_t kLongestLabels = 2 * kMaxToolNameBytes;

bool IsSpace(char byte) { return absl::ascii_isspace(byte); }

}  // namespace

CallParser::CallParser(const AnswerShape& shape)
    : shape_(shape),
      state_(shape.call_form == CallForm::kNone ? State::kOnlyText : State::kStart) {}

AnswerPart CallParser::Push(std::string_view piece) {
  for (const char byte : piece) Step(byte);
  return std::exchange(ready_, {});
}

std::string CallParser::Flush() {
  const bool closes_call =
      state_ == State::kAfterCall && shape_.markers.Pattern(Marker::kCallEnd).starts_with(marker_);
  return closes_call || passing_on_ ? std::string() : std::exchange(held_, {});
}

void CallParser::Step(char byte) {
  if (ReadMarker(byte)) return;
  switch (state_) {
    case State::kOnlyText:
      return ready_.text.push_back(byte);
    case State::kStart:
    case State::kText:
      return ReadText(byte);
    case State::kAnnounced:
      return ReadAnnounced(byte);
    case State::kName:
    case State::kId:
      return ReadLabel(byte);
    case State::kCall:
      return ReadCall(byte);
    case State::kAfterCall:
      return ReadAfterCall(byte);
    case State::kEnded:
      return;
  }
}

std::span<const Marker> CallParser::ExpectedMarkers() const {
  static constexpr Marker kAround[] = {Marker::kCall, Marker::kCallEnd};
  static constexpr Marker kWithin[] = {Marker::kArguments, Marker::kCallId};
  switch (state_) {
    case State::kStart:
    case State::kText:
      return std::span(kAround).first(1);
    case State::kAfterCall:
      return kAround;
    case State::kName:
      return kWithin;
    case State::kId:
      return std::span(kWithin).first(1);
    default:
      return {};
  }
}

// Whether `byte` continues a marker. If it breaks one off, all that was held is text.
bool CallParser::ReadMarker(char byte) {
  marker_ += byte;
  for (const Marker marker : ExpectedMarkers()) {
    const std::string_view pattern = shape_.markers.Pattern(marker);
    if (!pattern.starts_with(marker_)) continue;
    held_ += byte;
    if (pattern == marker_) OnMarker(marker);
    return true;
  }
  if (std::exchange(marker_, {}).size() == 1) return false;
  ReleaseAsText();
  return ReadMarker(byte);
}

void CallParser::OnMarker(Marker marker) {
  marker_.clear();
  if (marker == Marker::kCall) {
    name_.clear();
    state_ = shape_.call_form == CallForm::kMistralArgs ? State::kName : State::kAnnounced;
  } else if (marker == Marker::kCallEnd) {
    held_.clear();
  } else if (std::string name(absl::StripAsciiWhitespace(name_));
             !shape_.tool_names.contains(name)) {
    ReleaseAsText();
  } else if (marker == Marker::kCallId) {
    state_ = State::kId;
  } else {
    reader_.emplace(shape_, std::move(name));
    state_ = State::kCall;
  }
}

// White space is held, since it is dropped before a call.
void CallParser::ReadText(char byte) {
  if (byte == '{' && state_ == State::kStart && HasBareCalls()) {
    return StartReading(byte, /*announced=*/false);
  }
  held_ += byte;
  if (!IsSpace(byte)) ReleaseAsText();
}

void CallParser::ReadAnnounced(char byte) {
  if (byte == '{') return StartReading(byte, /*announced=*/true);
  if (IsSpace(byte) || (byte == '[' && shape_.call_form == CallForm::kMistralList)) {
    return held_.push_back(byte);
  }
  ReleaseAsText();
  Step(byte);
}

void CallParser::ReadLabel(char byte) {
  if (Markers::IsStandIn(byte) || name_.size() > kLongestLabels) {
    ReleaseAsText();
    return Step(byte);
  }
  held_ += byte;
  name_ += state_ == State::kName ? byte : ' ';  // An id only counts towards the limit.
}

void CallParser::ReadAfterCall(char byte) {
  const bool in_list = shape_.call_form == CallForm::kMistralList;
  if (byte == '{' && shape_.call_form != CallForm::kMistralArgs) {
    return StartReading(byte, /*announced=*/in_list);
  }
  if (byte == ']' && in_list) return held_.clear();
  held_ += byte;
  if (!IsSpace(byte) && byte != ',' && byte != ';') ReleaseAsText();
}

void CallParser::StartReading(char byte, bool announced) {
  reader_.emplace(shape_, announced);
  state_ = State::kCall;
  ReadCall(byte);
}

void CallParser::ReadCall(char byte) {
  const Scan scan = reader_->Push(byte);
  if (scan == Scan::kUnfit) {
    const bool lacks_only_braces = passing_on_ && std::ranges::all_of(held_, IsSpace);
    passing_on_ = false;
    state_ = State::kAfterCall;
    if (!lacks_only_braces) ReleaseAsText();
    return Step(byte);
  }
  held_ += byte;
  if (reader_->is_call()) PassOnCall();
  if (scan != Scan::kEnded || ended()) return;
  held_.clear();
  passing_on_ = false;
  state_ = State::kAfterCall;
}

void CallParser::PassOnCall() {
  if (!std::exchange(passing_on_, true)) {
    if (calls_ > 0 && !shape_.parallel_calls) {
      state_ = State::kEnded;
      return;
    }
    ready_.calls.push_back({.index = calls_++, .name = reader_->name()});
  }
  std::string arguments = reader_->TakeArguments();
  if (arguments.empty()) return;
  held_.clear();
  AppendCall({.index = calls_ - 1, .arguments = std::move(arguments)}, ready_.calls);
}

void CallParser::ReleaseAsText() {
  ready_.text += held_;
  held_.clear();
  state_ = shape_.calls_may_follow_text ? State::kText : State::kOnlyText;
}

// Without a marker, JSON is a call only at the start. Later it is more likely an example of one.
bool CallParser::HasBareCalls() const {
  return shape_.call_form == CallForm::kLlama || shape_.call_form == CallForm::kPlain;
}

}  // namespace sluice
