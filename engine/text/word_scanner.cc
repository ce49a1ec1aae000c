#include "engine/text/word_scanner.h"

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <type_traits>

#include "absl/strings/ascii.h"
#include "engine/base/check.h"
#include "engine/text/ascii_block.h"
#include "engine/text/byte_scan.h"
#include "engine/text/character_memo.h"
#include "engine/text/pattern.h"
#include "engine/text/utf8.h"

namespace sluice {
namespace {

// \p{L}, \p{N}, \s and the rest.
enum Class : uint8_t { kLetter, kNumber, kSpace, kOther };

constexpr std::array<Class, 128> kAsciiClasses = [] {
  std::array<Class, 128> classes{};
  classes.fill(kOther);
  for (char c = 'a'; c <= 'z'; ++c) classes[c] = classes[c - 'a' + 'A'] = kLetter;
  for (char c = '0'; c <= '9'; ++c) classes[c] = kNumber;
  for (const char c : std::string_view("\t\n\v\f\r ")) classes[c] = kSpace;
  return classes;
}();

bool Matches(const absl::StatusOr<Pattern>& pattern, char32_t code) {
  SLUICE_CHECK(pattern.ok());
  std::string character;
  AppendUtf8(code, character);
  return pattern->Find(character, 0).value_or(std::nullopt).has_value();
}

// Asks the patterns themselves, so that both ways to cut have one version of Unicode.
[[gnu::noinline]] Class LookUpClass(char32_t code) {
  static const auto* const kPatterns = new std::array{
      Pattern::Compile(R"(\p{L})"), Pattern::Compile(R"(\p{N})"), Pattern::Compile(R"(\s)")};
  for (const Class candidate : {kLetter, kNumber, kSpace}) {
    if (Matches((*kPatterns)[candidate], code)) return candidate;
  }
  return kOther;
}

[[gnu::noinline]] bool LookUpDigit(char32_t code) {
  static const auto* const kDigit = new auto(Pattern::Compile(kDigitPattern));
  return Matches(*kDigit, code);
}

constinit CharacterMemo classes;
constinit CharacterMemo digits;

struct Character {
  Class kind;
  size_t end;
};

[[gnu::always_inline]] inline Character At(std::string_view text, size_t at) {
  const uint8_t lead = text[at];
  if (lead < 0x80) return {kAsciiClasses[lead], at + 1};
  const auto [code, length] = DecodeChar(&text[at]);
  return {static_cast<Class>(classes.Get(code, LookUpClass)), at + length};
}

[[gnu::always_inline]] inline size_t Skip(std::string_view text, size_t at, Class kind) {
  while (at < text.size()) {
    const Character next = At(text, at);
    if (next.kind != kind) break;
    at = next.end;
  }
  return at;
}

bool IsLineBreak(char byte) { return byte == '\r' || byte == '\n'; }

// \s+(?!\S)|\s+ on the run of spaces from `at` to `end`: a word after it takes the last of several.
size_t EndOfSpaces(std::string_view text, size_t at, size_t end) {
  if (end == text.size()) return end;
  size_t last = end - 1;
  while (IsUtf8Continuation(text[last])) --last;
  return last > at ? last : end;
}

// The length of s|t|re|ve|m|ll|d at the start of `text`, or 0.
size_t ContractionLength(std::string_view text, bool any_case) {
  constexpr std::string_view kLongS = "ſ";
  if (any_case && text.starts_with(kLongS)) return kLongS.size();
  const auto letter = [&](size_t at) {
    if (at >= text.size()) return '\0';
    return any_case ? absl::ascii_tolower(text[at]) : text[at];
  };
  const char first = letter(0);
  if (first == 's' || first == 't' || first == 'm' || first == 'd') return 1;
  if (first == 'r' || first == 'v') return letter(1) == 'e' ? 2 : 0;
  return first == 'l' && letter(1) == 'l' ? 2 : 0;
}

size_t AfterOneBlank(std::string_view text, size_t at) {
  return at + static_cast<size_t>((text[at] == ' ') & (at + 1 < text.size()));
}

size_t EndOfGpt2Word(std::string_view text, size_t at) {
  const Character first = At(text, AfterOneBlank(text, at));
  if (first.kind == kLetter) return Skip(text, first.end, kLetter);
  if (first.kind == kSpace) return EndOfSpaces(text, at, Skip(text, first.end, kSpace));
  if (text[at] == '\'') {
    const size_t length = ContractionLength(text.substr(first.end), /*any_case=*/false);
    if (length > 0) return first.end + length;
  }
  return Skip(text, first.end, first.kind);
}

template <int kMostDigits>
size_t EndOfLlama3Word(std::string_view text, size_t at) {
  const size_t start = AfterOneBlank(text, at);
  const Character first = At(text, start);
  if (first.kind == kLetter) return Skip(text, first.end, kLetter);
  size_t end = first.end;
  if (first.kind == kNumber) {
    if (start > at) return start;
    for (int count = 1; count < kMostDigits && end < text.size(); ++count) {
      if (const Character next = At(text, end); next.kind == kNumber) end = next.end;
    }
    return end;
  }
  if (text[at] == '\'') {
    const size_t length = ContractionLength(text.substr(end), /*any_case=*/true);
    if (length > 0) return end + length;
  }
  if (start == at && end < text.size() && !IsLineBreak(text[at]) && At(text, end).kind == kLetter) {
    return Skip(text, end, kLetter);
  }
  end = Skip(text, end, first.kind);
  if (first.kind == kOther) {
    while (end < text.size() && IsLineBreak(text[end])) ++end;
    return end;
  }
  for (size_t line_end = end; line_end > at; --line_end) {
    if (IsLineBreak(text[line_end - 1])) return line_end;
  }
  return EndOfSpaces(text, at, end);
}

// One digit, or all up to the next.
size_t EndOfDigitOrGap(std::string_view text, size_t begin) {
  size_t at = begin;
  while (at < text.size()) {
    if (at + 8 <= text.size()) {
      const uint64_t bytes = LoadEight(&text[at]);
      if (((bytes & kTopBits) | BytesWithin(bytes, '0', '9')) == 0) {
        at += 8;
        continue;
      }
    }
    const auto [code, length] = DecodeChar(&text[at]);
    if (digits.Get(code, LookUpDigit) != 0) return at == begin ? at + length : at;
    at += length;
  }
  return at;
}

// The functions below find at once where the words of a block start, given that one starts with
// the block. They leave out those at or after anything that is better read a character at a time.

uint64_t RunStarts(uint64_t set) { return set & ~(set << 1); }

// A run of spaces starts a word, and so does the last of them.
uint64_t SpaceStarts(const AsciiBlock& block) {
  return RunStarts(block.spaces) | (block.spaces & ~(block.spaces >> 1));
}

// A start depends on the byte after it too. What a word with an apostrophe holds is left open.
uint64_t SureStarts(const AsciiBlock& block, uint64_t starts, uint64_t unknown) {
  const uint64_t stops =
      unknown | unknown >> 1 | (starts & block.apostrophes) << 1 | uint64_t{1} << 63;
  return starts & ~stops & (stops - 1) & ~uint64_t{1};
}

uint64_t Gpt2Starts(const AsciiBlock& block) {
  const uint64_t others = ~(block.letters | block.digits | block.spaces);
  const uint64_t runs = RunStarts(block.letters) | RunStarts(block.digits) | RunStarts(others);
  return SureStarts(block, (runs & ~(block.blanks << 1)) | SpaceStarts(block), block.unknown);
}

template <int kMostDigits>
uint64_t Llama3Starts(const AsciiBlock& block) {
  const uint64_t digits = block.digits;
  const uint64_t others = ~(block.letters | digits | block.spaces);
  const uint64_t leaders = (RunStarts(others) & ~(block.blanks << 1)) | SpaceStarts(block);
  const uint64_t words = RunStarts(block.letters) & ~(leaders << 1);
  const uint64_t numbers = kMostDigits == 1 ? digits : RunStarts(digits);
  const uint64_t long_numbers = kMostDigits == 1 ? 0 : digits & digits << kMostDigits;
  return SureStarts(block, leaders | words | numbers,
                    block.unknown | block.line_breaks | long_numbers);
}

template <auto kEndOfWord, auto kStarts = nullptr>
void Scan(std::string_view text, WordsSink sink) {
  std::array<uint32_t, Words::kMost + 1> bounds;
  for (size_t at = 0; at < text.size();) {
    size_t count = 0;
    bounds[count++] = at;
    while (at < text.size() && count + 64 <= bounds.size()) {
      if constexpr (!std::is_null_pointer_v<decltype(kStarts)>) {
        if (at + 8 <= text.size() && (LoadEight(&text[at]) & kTopBits) == 0) {
          uint64_t starts = kStarts(AsciiBlock(text.substr(at)));
          for (; starts != 0; starts &= starts - 1) bounds[count++] = at + std::countr_zero(starts);
          const size_t advance = bounds[count - 1] - at;
          at += advance;
          if (advance >= 48) continue;  // Then it was most likely the block's end that stopped it.
        }
      }
      bounds[count++] = at = kEndOfWord(text, at);
    }
    sink({text, {bounds.data(), count}});
  }
}

}  // namespace

WordScanner ScannerFor(std::string_view pattern) {
  if (pattern == kGpt2Pattern) return Scan<EndOfGpt2Word, Gpt2Starts>;
  if (pattern == kLlama3Pattern) return Scan<EndOfLlama3Word<3>, Llama3Starts<3>>;
  if (pattern == kQwenPattern) return Scan<EndOfLlama3Word<1>, Llama3Starts<1>>;
  return pattern == kDigitPattern ? Scan<EndOfDigitOrGap> : nullptr;
}

}  // namespace sluice
