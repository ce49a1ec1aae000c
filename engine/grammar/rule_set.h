#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/token.h"
#include "engine/grammar/automaton.h"
#include "engine/grammar/rule_text.h"

namespace sluice {

// Follows every complete output in the rules, and is in no token. A counted run needs some byte
// after it, and a regular expression may have no other.
inline constexpr char kEndOfOutput = '\0';

// A terminal or a rule. One that is made by default derives nothing, and only End() derives
// kEndOfOutput.
class Symbol {
 public:
  Symbol() = default;

  static Symbol End();
  static Symbol Text(std::string_view utf8);
  static Symbol OneOf(const CharSet& chars);
  // Followed by a Text whose first byte is ASCII and not in `chars`, it takes no state per count.
  static Symbol Run(const CharSet& chars, CountRange count);
  static Symbol Token(TokenId id);
  static Symbol TokenBut(std::span<const TokenId> ids);

 private:
  friend class RuleSet;

  explicit Symbol(std::string notation, int rule = -1)
      : notation_(std::move(notation)), rule_(rule) {}

  std::string notation_;
  int rule_ = -1;
};

using Symbols = std::vector<Symbol>;

// A context-free grammar that is being built. Every kind of constraint is translated into one, so
// XGrammar parses nothing that a user wrote.
class RuleSet {
 public:
  explicit RuleSet(int64_t steps) : effort_(steps) {}

  // A rule with no alternatives yet. Tokens that run on past its end are offered only where the
  // next character is in `follow`, which is ASCII. Naming few makes masks faster.
  Symbol NewRule(const CharSet& follow = {});
  void Add(const Symbol& rule, Symbols alternative);
  Symbol RuleOf(std::vector<Symbols> alternatives, const CharSet& follow = {});

  // Calls `make` only the first time that it is asked for `name`.
  Symbol Shared(const std::string& name, const std::function<Symbol()>& make);

  // Too many rules exhaust it too.
  Effort& effort() { return effort_; }

  // In XGrammar's EBNF, without whatever could lead into a dead end. `root` is a rule.
  absl::StatusOr<std::string> Write(const Symbol& root) const;

 private:
  struct Rule {
    std::vector<Symbols> alternatives;
    CharSet follow;
  };

  // By rule, whether it derives any text.
  std::vector<bool> FindProductive() const;
  // Leaves a rule that derives no text without alternatives.
  std::vector<RuleText> SpellProductive(const std::vector<bool>& productive) const;

  std::vector<Rule> rules_;
  std::map<std::string, Symbol> shared_;
  size_t notation_bytes_ = 0;
  Effort effort_;
};

}  // namespace sluice
