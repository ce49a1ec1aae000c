#include "engine/grammar/grammar_rules.h"

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/grammar/automaton_rules.h"
#include "engine/grammar/gbnf.h"
#include "engine/grammar/regex.h"
#include "engine/grammar/schema_rules.h"
#include "engine/text/utf8.h"

namespace sluice {
namespace {

using Kind = Grammar::Kind;

// The texts that end with the first `marker` in them. A key lists the marker's prefixes that the
// text ends with, by their lengths in bytes.
Automaton Until(std::string_view marker, Effort& effort) {
  const auto moves_of = [&](const Automaton::Key& key) {
    Automaton::Moves moves = {.accepts = key.back() == std::ssize(marker)};
    if (moves.accepts || !effort.Spend(std::ssize(key))) return moves;
    std::map<char32_t, Automaton::Key> next;
    std::u32string expected;
    for (const int matched : key) {
      const Utf8Char wanted = FirstChar(marker.substr(matched));
      next.try_emplace(wanted.code, Automaton::Key{0})
          .first->second.push_back(matched + static_cast<int>(wanted.length));
      expected.push_back(wanted.code);
    }
    for (const auto& [code, target] : next) moves.edges[target].push_back({code, code});
    moves.edges[{0}] = (~CharSet::Of(expected)).ranges();
    return moves;
  };
  return Automaton::Explore({0}, moves_of, effort);
}

class GrammarWriter {
 public:
  explicit GrammarWriter(const RuleOptions& options) : options_(options), rules_(options.steps) {}

  absl::StatusOr<std::string> Write(const Grammar& grammar) {
    ASSIGN_OR_RETURN(const Symbol whole, AddLast(grammar));
    return rules_.Write(rules_.RuleOf({{Symbol::Text(options_.leading_space ? " " : ""), whole}}));
  }

 private:
  // With kEndOfOutput after it.
  absl::StatusOr<Symbol> AddLast(const Grammar& grammar) {
    if (grammar.kind == Kind::kRegex) return AddRegex(grammar.text, kEndOfOutput);
    if (grammar.kind == Kind::kSequence && !grammar.parts.empty()) {
      ASSIGN_OR_RETURN(Symbols parts,
                       AddEach(std::span(grammar.parts).first(grammar.parts.size() - 1)));
      ASSIGN_OR_RETURN(parts.emplace_back(), AddLast(grammar.parts.back()));
      return rules_.RuleOf({parts});
    }
    ASSIGN_OR_RETURN(const Symbol whole, Add(grammar));
    return rules_.RuleOf({{whole, Symbol::End()}});
  }

  absl::StatusOr<Symbols> AddEach(std::span<const Grammar> parts) {
    Symbols symbols;
    for (const Grammar& part : parts) {
      ASSIGN_OR_RETURN(symbols.emplace_back(), Add(part));
    }
    return symbols;
  }

  absl::StatusOr<Symbol> Add(const Grammar& grammar) {
    if (!rules_.effort().Spend(10 + 4 * std::ssize(grammar.text))) return Symbol();
    const bool wraps = grammar.kind == Kind::kUntil || grammar.kind == Kind::kOptional ||
                       grammar.kind == Kind::kRepeat;
    if (wraps && grammar.parts.size() != 1) {
      return InvalidArgument("an until, optional or repeat needs one part, but has ",
                             grammar.parts.size(), ".");
    }
    ASSIGN_OR_RETURN(const Symbols parts, AddEach(grammar.parts));
    switch (grammar.kind) {
      case Kind::kText:
        RETURN_IF_ERROR(ValidateUtf8(grammar.text));
        if (grammar.text.find(kEndOfOutput) == std::string::npos) return Symbol::Text(grammar.text);
        return InvalidArgument("a text cannot hold U+0000.");
      case Kind::kToken:
        if (grammar.token >= 0 && grammar.token < options_.tokens)
          return Symbol::Token(grammar.token);
        return InvalidArgument("token ", grammar.token, " is not among the tokenizer's ",
                               options_.tokens, ".");
      case Kind::kJsonSchema:
        return AddSchema(grammar.text);
      case Kind::kRegex:
        return AddRegex(grammar.text, std::nullopt);
      case Kind::kGbnf:
        return AddGbnf(grammar.text, rules_);
      case Kind::kUntil:
        return AddUntil(grammar.parts[0]);
      case Kind::kSequence:
        return rules_.RuleOf({parts});
      case Kind::kOneOf: {
        Symbol choice = rules_.NewRule();
        for (const Symbol& part : parts) rules_.Add(choice, {part});
        return choice;
      }
      case Kind::kOptional:
        return rules_.RuleOf({{}, parts});
      case Kind::kRepeat: {
        Symbol repeat = rules_.RuleOf({{}});
        rules_.Add(repeat, {parts[0], repeat});
        return repeat;
      }
    }
    return InvalidArgument("a part is of a kind that this worker does not know.");
  }

  // A grammar for tool calls has each schema twice: for the first call and for later ones.
  absl::StatusOr<Symbol> AddSchema(const std::string& text) {
    if (text.size() > kMaxSchemaBytes) {
      return InvalidArgument("the schema has ", text.size(), " bytes, and the limit is ",
                             kMaxSchemaBytes, ".");
    }
    const auto [entry, is_new] = schemas_.try_emplace(text);
    if (is_new) {
      ASSIGN_OR_RETURN(const Json schema, ParseJson(text));
      ASSIGN_OR_RETURN(entry->second, AddJsonSchema(schema, rules_));
    }
    return entry->second;
  }

  absl::StatusOr<Symbol> AddRegex(const std::string& pattern, std::optional<char> terminator) {
    const absl::StatusOr<Automaton> texts =
        CompileRegex(pattern, RegexScope::kWhole, rules_.effort());
    if (!texts.ok())
      return InvalidArgument("the pattern cannot be used: ", texts.status().message(), ".");
    return AddAutomaton(*texts, {.terminator = terminator}, rules_);
  }

  absl::StatusOr<Symbol> AddUntil(const Grammar& marker) {
    if (marker.kind == Kind::kText)
      return AddAutomaton(Until(marker.text, rules_.effort()), {}, rules_);
    if (marker.kind != Kind::kToken)
      return InvalidArgument("an until must end with a text or a token.");
    std::vector<TokenId> excluded(options_.textless_ids.begin(), options_.textless_ids.end());
    excluded.push_back(marker.token);
    Symbol until = rules_.RuleOf({{Symbol::Token(marker.token)}});
    rules_.Add(until, {Symbol::TokenBut(excluded), until});
    return until;
  }

  const RuleOptions& options_;
  RuleSet rules_;
  std::map<std::string_view, Symbol> schemas_;
};

}  // namespace

absl::StatusOr<std::string> WriteRules(const Grammar& grammar, const RuleOptions& options) {
  return GrammarWriter(options).Write(grammar);
}

}  // namespace sluice
