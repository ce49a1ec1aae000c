#include "engine/text/added_tokens.h"

#include <algorithm>

#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/text/pattern.h"
#include "engine/text/utf8.h"

namespace sluice {
namespace {

uint64_t EdgeKey(size_t node, char byte) {
  return uint64_t{node} << 8 | static_cast<uint8_t>(byte);
}

size_t PairIndex(uint8_t first, uint8_t second) { return first | second << 8; }

// Unicode's White_Space property.
bool IsSpace(char32_t code) {
  return (code >= '\t' && code <= '\r') || (code >= 0x2000 && code <= 0x200A) ||
         std::u32string_view(U" \x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000").find(code) !=
             std::u32string_view::npos;
}

size_t SkipSpaces(std::string_view text, size_t at) {
  while (at < text.size()) {
    const auto [code, length] = FirstChar(text.substr(at));
    if (!IsSpace(code)) break;
    at += length;
  }
  return at;
}

size_t SkipSpacesBackward(std::string_view text, size_t at, size_t limit) {
  while (at > limit) {
    const auto [code, length] = LastChar(text.substr(0, at));
    if (!IsSpace(code)) break;
    at -= length;
  }
  return at;
}

bool IsWordCharacter(char32_t code) {
  static const auto* const kWord = new auto(Pattern::Compile(R"([\w\x{200C}\x{200D}])"));
  SLUICE_CHECK(kWord->ok());
  std::string character;
  AppendUtf8(code, character);
  return (*kWord)->Find(character, 0).value_or(std::nullopt).has_value();
}

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && IsWordCharacter(LastChar(text.substr(0, begin)).code)) ||
         (end < text.size() && IsWordCharacter(FirstChar(text.substr(end)).code));
}

}  // namespace

void AddedTokenMatcher::Add(const AddedToken& token, TokenId id) {
  starts_.resize(256 * 256);
  for (int byte = 0; byte < 256; ++byte) {
    const char second = token.name.size() > 1 ? token.name[1] : static_cast<char>(byte);
    starts_[PairIndex(token.name[0], second)] = 1;
  }
  size_t node = 0;
  for (const char byte : token.name) {
    node = edges_.try_emplace(EdgeKey(node, byte), edges_.size() + 1).first->second;
  }
  entries_.insert_or_assign(node, Entry{token, id});
}

// The first place from `at` on where a name may start. The last byte counts as one.
size_t AddedTokenMatcher::NextCandidate(std::string_view text, size_t at) const {
  if (starts_.empty()) return text.size();
  while (at + 1 < text.size() && starts_[PairIndex(text[at], text[at + 1])] == 0) ++at;
  return at;
}

const AddedTokenMatcher::Entry* AddedTokenMatcher::LongestAt(MaskedView input, size_t begin) const {
  const Entry* longest = nullptr;
  bool plain = false;
  size_t node = 0;
  for (size_t at = begin; at < input.text.size(); ++at) {
    const auto edge = edges_.find(EdgeKey(node, input.text[at]));
    if (edge == edges_.end()) break;
    node = edge->second;
    plain |= input.mask[at] == MaskedView::kPlain;
    const auto entry = entries_.find(node);
    if (entry != entries_.end() && !(plain && entry->second.token.special)) {
      longest = &entry->second;
    }
  }
  return longest;
}

// As in `tokenizers`, the search goes on from the end of a name even where rstrip has swallowed
// more, so a token made of spaces can be found in them again.
absl::Status AddedTokenMatcher::Split(MaskedView input, Sink sink) const {
  size_t done = 0;
  size_t spaces_end = 0;  // Remembered, so that rstrip reads a run of spaces once.
  for (size_t at = 0; (at = NextCandidate(input.text, at)) < input.text.size();) {
    const Entry* entry = LongestAt(input, at);
    if (entry == nullptr) {
      ++at;
      continue;
    }
    size_t begin = at;
    at += entry->token.name.size();
    size_t end = at;
    if (entry->token.single_word && TouchesWord(input.text, begin, end)) continue;
    if (entry->token.lstrip) begin = std::max(done, SkipSpacesBackward(input.text, begin, done));
    if (entry->token.rstrip) end = spaces_end = SkipSpaces(input.text, std::max(end, spaces_end));
    if (begin < end) RETURN_IF_ERROR(sink(input.Slice(done, std::max(done, begin)), entry->id));
    done = end;
  }
  return sink(input.Slice(done, input.text.size()), std::nullopt);
}

}  // namespace sluice
