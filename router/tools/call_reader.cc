#include "router/tools/call_reader.h"

#include "absl/strings/ascii.h"
#include "engine/base/json.h"

namespace sluice {

CallReader::CallReader(const AnswerShape& shape, std::string name)
    : shape_(shape),
      only_arguments_(true),
      state_(State::kBeforeValue),
      member_(Member::kArguments),
      name_(std::move(name)) {}

Scan CallReader::Push(char byte) {
  const bool in_value =
      state_ == State::kKey || state_ == State::kString || state_ == State::kArguments;
  if (!in_value && absl::ascii_isspace(byte)) return Scan::kMore;
  switch (state_) {
    case State::kStart:
      return Expect(byte, '{', State::kBeforeKey);
    case State::kBeforeKey:
      return StartString(byte, State::kKey);
    case State::kKey:
    case State::kString:
      return ReadString(byte);
    case State::kColon:
      return Expect(byte, ':', State::kBeforeValue);
    case State::kBeforeValue:
      return StartValue(byte);
    case State::kArguments:
      return ReadArguments(byte);
    case State::kNext:
      return byte == '}' ? Close() : Expect(byte, ',', State::kBeforeKey);
  }
  return Scan::kUnfit;
}

Scan CallReader::Expect(char byte, char expected, State next) {
  state_ = next;
  return byte == expected ? Scan::kMore : Scan::kUnfit;
}

Scan CallReader::StartString(char byte, State state) {
  if (byte != '"') return Scan::kUnfit;
  state_ = state;
  return ReadString(byte);
}

Scan CallReader::ReadString(char byte) {
  // Prose that follows a stray quote must not be held as a key, which is dropped if it never ends.
  if (state_ == State::kKey && !absl::ascii_isalnum(byte) && byte != '"' && byte != '\\') {
    return Scan::kUnfit;
  }
  string_ += byte;
  if (scanner_.Push(byte) == Scan::kMore) return Scan::kMore;
  const absl::StatusOr<Json> json = ParseJson(shape_.markers.Spell(std::exchange(string_, {})));
  if (!json.ok()) return Scan::kUnfit;
  const bool is_key = state_ == State::kKey;
  state_ = is_key ? State::kColon : State::kNext;
  const auto& text = json->get_ref<const std::string&>();
  return (is_key ? AcceptKey(text) : AcceptValue(text)) ? Scan::kMore : Scan::kUnfit;
}

bool CallReader::AcceptKey(const std::string& key) {
  if (key == "name") {
    member_ = Member::kName;
    return !name_;
  }
  if (key == "arguments" || key == "parameters") {
    member_ = Member::kArguments;
    return !has_arguments_;
  }
  member_ = Member::kSkipped;
  return key == "type" || key == "id";
}

bool CallReader::AcceptValue(std::string value) {
  if (member_ == Member::kName) {
    if (!shape_.tool_names.contains(value)) return false;
    name_ = std::move(value);
  } else if (member_ == Member::kArguments) {
    // As a string of JSON, which models copy from OpenAI's own shape.
    if (!value.starts_with('{')) return false;
    has_arguments_ = true;
    arguments_ = std::move(value);
  }
  return true;
}

Scan CallReader::StartValue(char byte) {
  if (member_ != Member::kArguments || byte != '{') {
    return only_arguments_ ? Scan::kUnfit : StartString(byte, State::kString);
  }
  has_arguments_ = true;
  state_ = State::kArguments;
  return ReadArguments(byte);
}

Scan CallReader::ReadArguments(char byte) {
  const Scan scan = scanner_.Push(byte);
  if (scan != Scan::kUnfit) arguments_ += byte;
  if (scan != Scan::kEnded || only_arguments_) return scan;
  state_ = State::kNext;
  return Scan::kMore;
}

Scan CallReader::Close() {
  if (name_ && announced_ && !std::exchange(has_arguments_, true)) arguments_ = "{}";
  return is_call() ? Scan::kEnded : Scan::kUnfit;
}

}  // namespace sluice
