#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace sluice {

// For valid JSON from another writer: escapes what some readers of events take for a line's end.
std::string EscapeLineBreaks(std::string_view json);

// Writes compact JSON straight into a string: a token's event costs one allocation, where a tree
// would cost dozens. The caller keeps the brackets balanced.
class JsonWriter {
 public:
  JsonWriter();

  JsonWriter& BeginObject() { return Open('{'); }
  JsonWriter& EndObject() { return Close('}'); }
  JsonWriter& BeginArray() { return Open('['); }
  JsonWriter& EndArray() { return Close(']'); }

  JsonWriter& Key(std::string_view key);
  // Bytes that are not UTF-8 become U+FFFD.
  JsonWriter& String(std::string_view text);
  JsonWriter& Int(int64_t value);
  // A reader gets exactly `value` back, whether as a float or as a double. Null if not finite.
  JsonWriter& Float(float value);
  JsonWriter& Bool(bool value) { return Value(value ? "true" : "false"); }
  JsonWriter& Null() { return Value("null"); }

  template <typename Range>
  JsonWriter& Ints(const Range& values) {
    BeginArray();
    for (const auto value : values) Int(value);
    return EndArray();
  }

  std::string Take() { return std::move(json_); }

 private:
  JsonWriter& Open(char bracket);
  JsonWriter& Close(char bracket);
  JsonWriter& Value(std::string_view json);

  std::string json_;
  bool after_value_ = false;
};

}  // namespace sluice
