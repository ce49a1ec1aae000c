// Python's string operations, shared by filters and methods. Every byte keeps its origin.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "router/chat/jinja/context.h"
#include "router/chat/jinja/value.h"

namespace sluice::jinja {

enum class Side { kLeft, kRight, kBoth };

// Without `characters`, strips white space.
Text Strip(const Text& text, Side side, std::optional<std::string_view> characters);

// In these, a negative `limit` is no limit.
Text Replace(const Text& text, std::string_view old, const Text& replacement, int64_t limit);
// Works from the left or the right. Without `separator`, splits at runs of white space.
absl::StatusOr<Items> Split(const Text& text, std::optional<std::string_view> separator,
                            int64_t limit, Side from, Context& context);
absl::StatusOr<Items> SplitLines(const Text& text, bool keep_ends, Context& context);

// Like string_view::rfind, in linear time whatever the input.
size_t FindLast(std::string_view text, std::string_view needle);

Text Join(const Items& items, const Text& separator);

// Adds `fill` on `side` until there are `width` characters.
Text Pad(const Text& text, int64_t width, const Text& fill, Side side);

Text Upper(const Text& text);
Text Lower(const Text& text);
Text Capitalize(const Text& text);
// Capitalizes the first character and each one after a character that `ends_word`.
Text TitleCase(const Text& text, bool (*ends_word)(char32_t));

// Whether there is a letter of the one case and none of the other.
bool IsAllLower(std::string_view text);
bool IsAllUpper(std::string_view text);

}  // namespace sluice::jinja
