// Values as text. Strings keep their origins, escapes included; punctuation is the template's.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "router/chat/jinja/value.h"

namespace sluice::jinja {

// Python's str(), except that undefined is empty.
void AppendStr(const Value& value, Text& out);
Text Str(const Value& value);

// Python's repr().
Text Repr(const Value& value);

// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
};

absl::StatusOr<Text> ToJson(const Value& value, const JsonStyle& style);

}  // namespace sluice::jinja
