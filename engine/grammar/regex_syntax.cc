#include "engine/grammar/regex_syntax.h"

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/grammar/cursor.h"

namespace sluice {
namespace {

using Kind = RegexNode::Kind;

RegexNode OneOf(CharSet chars) { return {.kind = Kind::kChars, .chars = std::move(chars)}; }

// What \d, \s or \w holds in every dialect, or if `widest`, in some dialect at most.
CharSet ClassNamed(char name, bool widest) {
  if (name == 's') {
    const CharSet common = CharSet::Of(U" \t\n\v\f\r\xA0\x1680\x2028\x2029\x202F\x205F\x3000") |
                           CharSet::Between(0x2000, 0x200A);
    return widest ? common | CharSet::Of(U"\x1C\x1D\x1E\x1F\x85\xFEFF") : common;
  }
  const CharSet ascii = name == 'd' ? CharSet::Between('0', '9')
                                    : CharSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
  return widest ? ascii | CharSet::Between(0x80, CharSet::kLast) : ascii;
}

bool IsOneChar(const CharSet& chars) {
  return chars.ranges().size() == 1 && chars.ranges()[0].first == chars.ranges()[0].last;
}

class RegexParser {
 public:
  explicit RegexParser(std::string_view pattern) : cursor_(pattern) {}

  absl::StatusOr<RegexNode> Parse() {
    ASSIGN_OR_RETURN(RegexNode whole, ParseChoice(0));
    if (!cursor_.done()) return Problem("a ) closes nothing");
    return whole;
  }

 private:
  absl::Status Problem(std::string_view what) const {
    return InvalidArgument(what, ", at byte ", cursor_.before().size());
  }

  absl::StatusOr<RegexNode> ParseChoice(int depth) {
    if (depth > kMaxGroupDepth)
      return Problem(Message("groups nest over ", kMaxGroupDepth, " deep"));
    RegexNode choice = {.kind = Kind::kChoice};
    do {
      RegexNode& sequence = choice.parts.emplace_back();
      while (!cursor_.done() && cursor_.rest()[0] != '|' && cursor_.rest()[0] != ')') {
        ASSIGN_OR_RETURN(sequence.parts.emplace_back(), ParseRepeat(depth));
      }
    } while (cursor_.Take("|"));
    if (choice.parts.size() == 1) return std::move(choice.parts[0]);
    return choice;
  }

  absl::StatusOr<RegexNode> ParseRepeat(int depth) {
    if (cursor_.TakeQuantifier()) return Problem("a quantifier has nothing to repeat");
    ASSIGN_OR_RETURN(RegexNode atom, ParseAtom(depth));
    const std::optional<CountRange> count = cursor_.TakeQuantifier();
    if (!count) return atom;
    if (count->least > count->most) return Problem("a quantifier's bounds are reversed");
    if (cursor_.Take("+")) return Problem("a possessive quantifier is not supported");
    cursor_.Take("?");  // Laziness does not change what matches.
    RegexNode repeat = {.kind = Kind::kRepeat, .count = *count};
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  absl::StatusOr<RegexNode> ParseAtom(int depth) {
    if (cursor_.Take("(")) return ParseGroup(depth + 1);
    if (cursor_.Take("[")) return ParseClass();
    if (cursor_.Take(".")) return OneOf(~CharSet::Of(widest_ ? U"\n" : U"\n\r\x2028\x2029"));
    if (cursor_.Take("^") || cursor_.Take("\\A")) return RegexNode{.kind = Kind::kStart};
    if (cursor_.Take("\\Z") || cursor_.Take("\\z")) return RegexNode{.kind = Kind::kEnd};
    if (cursor_.Take("$")) {
      RegexNode end = {.kind = Kind::kEnd};
      if (!widest_) return end;
      // Python's also matches before a last newline.
      if (!cursor_.rest().starts_with(')') && !cursor_.rest().starts_with('|')) {
        return Problem("within (?!, a $ is supported only at the end");
      }
      const RegexNode newline = {
          .kind = Kind::kRepeat, .count = {0, 1}, .parts = {OneOf(CharSet::Only('\n'))}};
      return RegexNode{.parts = {newline, end}};
    }
    ASSIGN_OR_RETURN(CharSet chars, ParseChars(widest_));
    return OneOf(std::move(chars));
  }

  absl::StatusOr<RegexNode> ParseGroup(int depth) {
    RegexNode group;
    if (cursor_.Take("?<=") || cursor_.Take("?<!")) return Problem("lookbehind is not supported");
    if (cursor_.Take("?=")) {
      group.kind = Kind::kAhead;
    } else if (cursor_.Take("?!")) {
      group.kind = Kind::kNotAhead;
    } else if (cursor_.Take("?P<") || cursor_.Take("?<")) {
      cursor_.TakeWhile([](char next) { return absl::ascii_isalnum(next) || next == '_'; });
      if (!cursor_.Take(">")) return Problem("a group's name lacks its >");
    } else if (!cursor_.Take("?:") && cursor_.Take("?")) {
      return Problem("inline flags and other (? groups are not supported");
    }
    widest_ ^= group.kind == Kind::kNotAhead;
    ASSIGN_OR_RETURN(group.parts.emplace_back(), ParseChoice(depth));
    widest_ ^= group.kind == Kind::kNotAhead;
    if (!cursor_.Take(")")) return Problem("a ( is never closed");
    return group;
  }

  absl::StatusOr<RegexNode> ParseClass() {
    const bool negated = cursor_.Take("^");
    std::vector<CharSet::Range> ranges;
    do {
      if (cursor_.done()) return Problem("a [ is never closed");
      ASSIGN_OR_RETURN(CharSet chars, ParseChars(widest_ != negated));
      if (IsOneChar(chars) && cursor_.rest().size() > 1 && cursor_.rest()[1] != ']' &&
          cursor_.Take("-")) {
        ASSIGN_OR_RETURN(const CharSet last, ParseChars(false));
        if (!IsOneChar(last) || last < chars) return Problem("a range of characters is invalid");
        chars = CharSet::Between(chars.ranges()[0].first, last.ranges()[0].first);
      }
      ranges.insert(ranges.end(), chars.ranges().begin(), chars.ranges().end());
    } while (!cursor_.Take("]"));
    const CharSet members(std::move(ranges));
    return OneOf(negated ? ~members : members);
  }

  // A character or an escape.
  absl::StatusOr<CharSet> ParseChars(bool widest) {
    if (!cursor_.Take("\\")) return CharSet::Only(cursor_.TakeChar());
    if (cursor_.done()) return Problem("a backslash ends the pattern");
    const char name = cursor_.rest()[0];
    const char32_t code = cursor_.TakeChar();
    if (!absl::ascii_isalnum(name)) return CharSet::Only(code);
    if (name == 'd' || name == 's' || name == 'w') return ClassNamed(name, widest);
    if (name == 'D' || name == 'S' || name == 'W') {
      return ~ClassNamed(absl::ascii_tolower(name), !widest);
    }
    if (const size_t i = std::string_view("tnvfr").find(name); i != std::string_view::npos) {
      return CharSet::Only('\t' + i);
    }
    if (name == 'x' || name == 'u' || name == 'U') {
      const auto named = cursor_.TakeHex(name == 'x' ? 2 : name == 'u' ? 4 : 8);
      if (!named) return Problem(Message("\\", name, " does not name a character"));
      return CharSet::Only(*named);
    }
    return Problem(Message("\\", name, " is not supported"));
  }

  Cursor cursor_;
  // Within (?!...), where matching less would let more through.
  bool widest_ = false;
};

}  // namespace

absl::StatusOr<RegexNode> ParseRegex(std::string_view pattern) {
  if (pattern.size() > kMaxRegexBytes) {
    return InvalidArgument("it has ", pattern.size(), " bytes, and the limit is ", kMaxRegexBytes);
  }
  RETURN_IF_ERROR(ValidateUtf8(pattern));
  return RegexParser(pattern).Parse();
}

}  // namespace sluice
