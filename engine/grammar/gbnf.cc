#include "engine/grammar/gbnf.h"

#include <algorithm>
#include <map>
#include <set>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/grammar/cursor.h"

namespace sluice {
namespace {

constexpr size_t kMostShownNameBytes = 80;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

using Alternatives = std::vector<Symbols>;

bool IsNameChar(char next) { return absl::ascii_isalnum(next) || next == '-' || next == '_'; }

class GbnfParser {
 public:
  GbnfParser(std::string_view text, RuleSet& rules) : cursor_(text), rules_(rules) {}

  absl::StatusOr<Symbol> Parse() {
    std::set<std::string_view> defined;
    for (SkipSpace(cursor_); !cursor_.done();) {
      const std::string_view name = TakeDefinedName(cursor_);
      if (name.empty()) return Problem("a rule must start with its name and ::=");
      if (!defined.insert(name).second) return Problem(Shown(name) + " is defined twice");
      ASSIGN_OR_RETURN(Alternatives alternatives, ParseAlternatives(0));
      for (Symbols& alternative : alternatives) rules_.Add(RuleNamed(name), std::move(alternative));
    }
    Symbol root = RuleNamed("root");
    for (const auto& [name, rule] : named_) {
      if (!defined.contains(name)) return InvalidArgument(Shown(name), " is not defined.");
    }
    return root;
  }

 private:
  static std::string Shown(std::string_view name) {
    return Message("the rule \"", name.substr(0, kMostShownNameBytes), '"');
  }

  static void SkipSpace(Cursor& cursor) {
    for (cursor.TakeWhile(absl::ascii_isspace); cursor.Take("#");
         cursor.TakeWhile(absl::ascii_isspace)) {
      cursor.TakeWhile([](char next) { return next != '\n'; });
    }
  }

  // Empty unless a rule starts here.
  static std::string_view TakeDefinedName(Cursor& cursor) {
    const std::string_view name = cursor.TakeWhile(IsNameChar);
    SkipSpace(cursor);
    return cursor.Take("::=") ? name : std::string_view();
  }

  absl::Status Problem(std::string_view what) const {
    return InvalidArgument(what, ", in line ", std::ranges::count(cursor_.before(), '\n') + 1, ".");
  }

  Symbol RuleNamed(std::string_view name) {
    const auto [entry, is_new] = named_.try_emplace(name);
    if (is_new) entry->second = rules_.NewRule();
    return entry->second;
  }

  bool AtEndOfAlternative() {
    SkipSpace(cursor_);
    Cursor ahead = cursor_;
    return cursor_.done() || cursor_.rest()[0] == '|' || cursor_.rest()[0] == ')' ||
           !TakeDefinedName(ahead).empty();
  }

  absl::StatusOr<Alternatives> ParseAlternatives(int depth) {
    if (depth > kMaxGroupDepth)
      return Problem(Message("groups nest over ", kMaxGroupDepth, " deep"));
    Alternatives alternatives;
    do {
      Symbols& sequence = alternatives.emplace_back();
      while (!AtEndOfAlternative()) {
        ASSIGN_OR_RETURN(Alternatives element, ParseElement(depth));
        SkipSpace(cursor_);
        for (; const auto count = cursor_.TakeQuantifier(); SkipSpace(cursor_)) {
          if (count->least > count->most) return Problem("a quantifier's bounds are reversed");
          element = {{Repeated(element, *count)}};
        }
        if (element.size() > 1) element = {{rules_.RuleOf(std::move(element))}};
        sequence.insert(sequence.end(), element[0].begin(), element[0].end());
      }
    } while (cursor_.Take("|"));
    return alternatives;
  }

  // Each rule goes on to the next in its own alternatives, which lets masks be computed ahead.
  Symbol Repeated(const Alternatives& element, CountRange count) {
    const auto define = [&](const Symbol& rule, const Symbol& next, bool may_end) {
      if (may_end) rules_.Add(rule, {});
      for (Symbols alternative : element) {
        alternative.push_back(next);
        rules_.Add(rule, std::move(alternative));
      }
    };
    const bool endless = count.most == kUnbounded;
    Symbol rest = endless ? rules_.NewRule() : Symbol::Text("");
    if (endless) define(rest, rest, true);
    for (int i = endless ? count.least : count.most; i > 0 && !rules_.effort().exhausted(); --i) {
      const Symbol next = std::exchange(rest, rules_.NewRule());
      define(rest, next, i > count.least);
    }
    return rest;
  }

  absl::StatusOr<Alternatives> ParseElement(int depth) {
    if (cursor_.Take("(")) {
      ASSIGN_OR_RETURN(Alternatives group, ParseAlternatives(depth + 1));
      if (!cursor_.Take(")")) return Problem("a ( is never closed");
      return group;
    }
    ASSIGN_OR_RETURN(const Symbol symbol, ParseSymbol());
    return Alternatives{{symbol}};
  }

  absl::StatusOr<Symbol> ParseSymbol() {
    if (cursor_.Take(".")) return Symbol::OneOf(CharSet::All());
    if (cursor_.Take("[")) return ParseClass();
    if (cursor_.Take("\"")) {
      std::string text;
      while (!cursor_.Take("\"")) {
        ASSIGN_OR_RETURN(const char32_t code, ParseChar());
        AppendUtf8(code, text);
      }
      return Symbol::Text(text);
    }
    const std::string_view name = cursor_.TakeWhile(IsNameChar);
    if (name.empty()) return Problem("expected a string, a class, a group or a rule's name");
    return RuleNamed(name);
  }

  absl::StatusOr<Symbol> ParseClass() {
    const bool negated = cursor_.Take("^");
    std::vector<CharSet::Range> ranges;
    while (!cursor_.Take("]")) {
      ASSIGN_OR_RETURN(const char32_t first, ParseChar());
      ranges.push_back({first, first});
      if (cursor_.rest().starts_with("-]") || !cursor_.Take("-")) continue;
      ASSIGN_OR_RETURN(ranges.back().last, ParseChar());
    }
    const CharSet members(std::move(ranges));
    return Symbol::OneOf(negated ? ~members : members);
  }

  absl::StatusOr<char32_t> ParseChar() {
    const bool escaped = cursor_.Take("\\");
    if (cursor_.done()) return Problem("a string or a class is never closed");
    const char32_t code = cursor_.TakeChar();
    if (!escaped || code >= 0x80 || !absl::ascii_isalnum(code)) return code;
    if (code == 't' || code == 'n' || code == 'r')
      return code == 't' ? '\t' : code == 'n' ? '\n' : '\r';
    const int digits = code == 'x' ? 2 : code == 'u' ? 4 : code == 'U' ? 8 : 0;
    const std::optional<char32_t> named = digits > 0 ? cursor_.TakeHex(digits) : std::nullopt;
    if (!named)
      return Problem(Message("\\", static_cast<char>(code), " does not name a character"));
    return *named;
  }

  Cursor cursor_;
  RuleSet& rules_;
  std::map<std::string_view, Symbol> named_;
};

}  // namespace

absl::StatusOr<Symbol> AddGbnf(std::string_view text, RuleSet& rules) {
  if (text.size() > kMaxGbnfBytes) {
    return InvalidArgument("it has ", text.size(), " bytes, and the limit is ", kMaxGbnfBytes, ".");
  }
  RETURN_IF_ERROR(ValidateUtf8(text));
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return GbnfParser(text, rules).Parse();
}

}  // namespace sluice
