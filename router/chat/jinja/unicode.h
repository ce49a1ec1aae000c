// UTF-8 seen as Python sees a str. A byte that is not valid UTF-8 counts as one character.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace sluice::jinja {

struct Character {
  char32_t code;
  size_t begin;
  size_t end;
};

// The character that starts at `begin`, and the one that stops before `end`. It must exist.
Character CharacterAt(std::string_view text, size_t begin);
Character CharacterBefore(std::string_view text, size_t end);

// For `for (const Character c : Characters(text))`. It is its own iterator.
class Characters {
 public:
  explicit Characters(std::string_view text) : text_(text) { MoveTo(0); }

  Characters begin() const { return *this; }
  size_t end() const { return text_.size(); }
  bool operator!=(size_t offset) const { return current_.begin != offset; }
  Character operator*() const { return current_; }
  void operator++() { MoveTo(current_.end); }

 private:
  void MoveTo(size_t offset) {
    current_ = offset < text_.size() ? CharacterAt(text_, offset) : Character{0, offset, offset};
  }

  std::string_view text_;
  Character current_{};
};

size_t CountCharacters(std::string_view text);
// Where character number `index` starts, or the text's size if it has no such character.
size_t OffsetOfCharacter(std::string_view text, size_t index);
std::string EncodeUtf8(char32_t code);

// The offset after the white space at `begin`, and that before the white space that ends at `end`.
size_t SkipSpace(std::string_view text, size_t begin);
size_t SkipSpaceBack(std::string_view text, size_t end);

// Like string_view::find, in linear time whatever the input.
size_t Find(std::string_view text, std::string_view needle, size_t from = 0);

bool IsSpace(char32_t code);
bool IsLineBreak(char32_t code);
bool IsLetter(char32_t code);
bool IsDigit(char32_t code);
bool IsLower(char32_t code);
bool IsUpper(char32_t code);
bool IsPrintable(char32_t code);

// One character for one, except that the upper case of "ß" is "SS".
std::string UpperCase(char32_t code);
std::string LowerCase(char32_t code);

}  // namespace sluice::jinja
