#include "engine/text/utf8.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_format.h"
#include "engine/text/byte_scan.h"

namespace sluice {
namespace {

// The longest start of some bytes that a character could begin with, and at least one byte.
struct Sequence {
  enum Kind { kComplete, kUnfinished, kBroken };

  Kind kind;
  size_t length;
};

size_t LengthFromLead(uint8_t lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xE0) return 2;
  return lead < 0xF0 ? 3 : 4;
}

// The second byte is what rules out overlong forms, surrogates and codes past U+10FFFF.
bool MayFollowLead(uint8_t lead, uint8_t second) {
  const uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  return second >= lowest && second <= highest;
}

Sequence FirstSequence(std::string_view bytes) {
  const uint8_t lead = bytes[0];
  if (lead < 0x80) return {Sequence::kComplete, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Sequence::kBroken, 1};
  const size_t length = LengthFromLead(lead);
  for (size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {Sequence::kUnfinished, i};
    const bool fits = i == 1 ? MayFollowLead(lead, bytes[1]) : IsUtf8Continuation(bytes[i]);
    if (!fits) return {Sequence::kBroken, i};
  }
  return {Sequence::kComplete, length};
}

// The length of eight ASCII characters, or of one character of the usual three bytes; else 0.
size_t CommonPrefixLength(uint64_t eight) {
  if ((eight & kTopBits) == 0) return 8;
  const uint8_t lead = eight;
  return (eight & 0xC0C0F0) == 0x8080E0 && lead != 0xE0 && lead != 0xED ? 3 : 0;
}

size_t ValidPrefixLength(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    if (at + 8 <= bytes.size()) {
      const uint64_t eight = LoadEight(&bytes[at]);
      if (const size_t length = CommonPrefixLength(eight); length > 0) {
        at += length;
        continue;
      }
    }
    const Sequence sequence = FirstSequence(bytes.substr(at));
    if (sequence.kind != Sequence::kComplete) break;
    at += sequence.length;
  }
  return at;
}

}  // namespace

bool IsValidUtf8(std::string_view bytes) { return ValidPrefixLength(bytes) == bytes.size(); }

absl::Status ValidateUtf8(std::string_view bytes) {
  const size_t valid = ValidPrefixLength(bytes);
  if (valid == bytes.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("the text is not valid UTF-8: byte 0x%02X at offset %d begins no character",
                      static_cast<uint8_t>(bytes[valid]), valid));
}

std::string RepairUtf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (true) {
    const size_t valid = ValidPrefixLength(bytes);
    text += bytes.substr(0, valid);
    if (valid == bytes.size()) return text;
    text += "\uFFFD";
    bytes.remove_prefix(valid + FirstSequence(bytes.substr(valid)).length);
  }
}

size_t UnfinishedUtf8Suffix(std::string_view bytes) {
  for (size_t length = 1; length <= std::min<size_t>(3, bytes.size()); ++length) {
    const std::string_view suffix = bytes.substr(bytes.size() - length);
    if (FirstSequence(suffix).kind == Sequence::kUnfinished) return length;
  }
  return 0;
}

int CountUtf8Chars(std::string_view text) {
  return static_cast<int>(std::ssize(text) - std::ranges::count_if(text, IsUtf8Continuation));
}

Utf8Char FirstChar(std::string_view text) { return DecodeChar(&text.front()); }

Utf8Char LastChar(std::string_view text) {
  size_t lead = text.size() - 1;
  while (IsUtf8Continuation(text[lead])) --lead;
  return FirstChar(text.substr(lead));
}

void AppendUtf8(char32_t code, std::string& text) {
  constexpr uint8_t kLeadMarks[] = {0x00, 0xC0, 0xE0, 0xF0};
  const int continuations = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(kLeadMarks[continuations] | code >> (6 * continuations));
  for (int i = continuations - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
  }
}

}  // namespace sluice
