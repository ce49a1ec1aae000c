#include "router/chat/jinja/strings.h"

#include <algorithm>
#include <string>
#include <unordered_set>

#include "engine/base/status.h"
#include "router/chat/jinja/printing.h"
#include "router/chat/jinja/unicode.h"

namespace sluice::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string Reversed(std::string_view bytes) { return {bytes.rbegin(), bytes.rend()}; }

absl::Status AddPiece(const Text& text, size_t begin, size_t end, Items& pieces, Context& context) {
  pieces.push_back(Value::String(text.Slice(begin, end)));
  return context.Spend(kStepsPerAllocation);
}

// Gives the pieces in the order in which it finds them, as SplitAtSpace does.
absl::StatusOr<Items> SplitAt(const Text& text, std::string_view separator, int64_t limit,
                              Side from, Context& context) {
  if (separator.empty()) return InvalidArgument("the separator is empty");
  const bool mirrored = from == Side::kRight;
  const std::string bytes = mirrored ? Reversed(text.bytes()) : std::string(text.bytes());
  const std::string needle = mirrored ? Reversed(separator) : std::string(separator);
  const size_t size = bytes.size();
  Items pieces;
  for (size_t begin = 0; begin <= size; --limit) {
    const size_t end = limit == 0 ? size : std::min(Find(bytes, needle, begin), size);
    RETURN_IF_ERROR(mirrored ? AddPiece(text, size - end, size - begin, pieces, context)
                             : AddPiece(text, begin, end, pieces, context));
    begin = end + needle.size();
  }
  return pieces;
}

absl::StatusOr<Items> SplitAtSpace(const Text& text, int64_t limit, Side from, Context& context) {
  const std::string_view bytes = text.bytes();
  const bool forward = from == Side::kLeft;
  const size_t finish = forward ? bytes.size() : 0;
  Items pieces;
  for (size_t at = forward ? 0 : bytes.size();; --limit) {
    const size_t start = at = forward ? SkipSpace(bytes, at) : SkipSpaceBack(bytes, at);
    if (start == finish) return pieces;
    while (at != finish) {
      const Character c = forward ? CharacterAt(bytes, at) : CharacterBefore(bytes, at);
      if (limit != 0 && IsSpace(c.code)) break;
      at = forward ? c.end : c.begin;
    }
    RETURN_IF_ERROR(AddPiece(text, std::min(start, at), std::max(start, at), pieces, context));
  }
}

Text ChangeCase(const Text& text, bool upper_first, bool (*upper_after)(char32_t)) {
  Text out;
  bool upper = upper_first;
  for (const Character c : Characters(text.bytes())) {
    out.Append(upper ? UpperCase(c.code) : LowerCase(c.code), text.OriginOf(c.begin, c.end));
    upper = upper_after(c.code);
  }
  return out;
}

bool Always(char32_t /*code*/) { return true; }
bool Never(char32_t /*code*/) { return false; }

bool HasAny(std::string_view text, bool (*matches)(char32_t)) {
  for (const Character c : Characters(text)) {
    if (matches(c.code)) return true;
  }
  return false;
}

}  // namespace

Text Strip(const Text& text, Side side, std::optional<std::string_view> characters) {
  std::unordered_set<char32_t> codes;
  for (const Character c : Characters(characters.value_or(""))) codes.insert(c.code);
  const auto strips = [&](char32_t code) {
    return characters ? codes.contains(code) : IsSpace(code);
  };
  size_t begin = 0;
  size_t end = text.size();
  while (side != Side::kRight && begin < end) {
    const Character c = CharacterAt(text.bytes(), begin);
    if (!strips(c.code)) break;
    begin = c.end;
  }
  while (side != Side::kLeft && begin < end) {
    const Character c = CharacterBefore(text.bytes(), end);
    if (!strips(c.code)) break;
    end = c.begin;
  }
  return text.Slice(begin, end);
}

Text Replace(const Text& text, std::string_view old, const Text& replacement, int64_t limit) {
  Text out;
  size_t copied = 0;
  size_t from = 0;
  for (limit = std::max<int64_t>(limit, -1); limit != 0; --limit) {
    const size_t at = Find(text.bytes(), old, from);
    if (at == kNowhere) break;
    out.Append(text, copied, at);
    out.Append(replacement);
    from = copied = at + old.size();
    if (old.empty()) from = at < text.size() ? CharacterAt(text.bytes(), at).end : kNowhere;
  }
  out.Append(text, copied, text.size());
  return out;
}

absl::StatusOr<Items> Split(const Text& text, std::optional<std::string_view> separator,
                            int64_t limit, Side from, Context& context) {
  limit = std::max<int64_t>(limit, -1);
  ASSIGN_OR_RETURN(Items pieces, separator ? SplitAt(text, *separator, limit, from, context)
                                           : SplitAtSpace(text, limit, from, context));
  if (from == Side::kRight) std::ranges::reverse(pieces);
  return pieces;
}

absl::StatusOr<Items> SplitLines(const Text& text, bool keep_ends, Context& context) {
  Items lines;
  size_t begin = 0;
  for (const Character c : Characters(text.bytes())) {
    if (c.begin < begin || !IsLineBreak(c.code)) continue;
    const size_t next = text.bytes().substr(c.begin, 2) == "\r\n" ? c.end + 1 : c.end;
    RETURN_IF_ERROR(AddPiece(text, begin, keep_ends ? next : c.begin, lines, context));
    begin = next;
  }
  if (begin < text.size()) RETURN_IF_ERROR(AddPiece(text, begin, text.size(), lines, context));
  return lines;
}

size_t FindLast(std::string_view text, std::string_view needle) {
  const size_t from_end = Find(Reversed(text), Reversed(needle));
  return from_end == kNowhere ? kNowhere : text.size() - from_end - needle.size();
}

Text Join(const Items& items, const Text& separator) {
  Text out;
  for (const Value& item : items) {
    if (&item != &items.front()) out.Append(separator);
    AppendStr(item, out);
  }
  return out;
}

Text Pad(const Text& text, int64_t width, const Text& fill, Side side) {
  const auto length = static_cast<int64_t>(CountCharacters(text.bytes()));
  const int64_t padding = std::max(width, length) - length;
  // An odd filler goes left in an odd width and right in an even one, as in str.center.
  const int64_t left = side == Side::kLeft    ? padding
                       : side == Side::kRight ? 0
                                              : padding / 2 + (padding & width & 1);
  Text out;
  out.AppendRepeated(fill, left);
  out.Append(text);
  out.AppendRepeated(fill, padding - left);
  return out;
}

Text Upper(const Text& text) { return ChangeCase(text, true, Always); }
Text Lower(const Text& text) { return ChangeCase(text, false, Never); }
Text Capitalize(const Text& text) { return ChangeCase(text, true, Never); }
Text TitleCase(const Text& text, bool (*ends_word)(char32_t)) {
  return ChangeCase(text, true, ends_word);
}

bool IsAllLower(std::string_view text) { return HasAny(text, IsLower) && !HasAny(text, IsUpper); }
bool IsAllUpper(std::string_view text) { return HasAny(text, IsUpper) && !HasAny(text, IsLower); }

}  // namespace sluice::jinja
