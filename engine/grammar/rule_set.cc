#include "engine/grammar/rule_set.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

std::string Escaped(char32_t code) {
  if (code < 0x80 && absl::ascii_isalnum(code)) return {static_cast<char>(code)};
  return code <= 0xFFFF ? absl::StrFormat("\\u%04X", uint32_t{code})
                        : absl::StrFormat("\\U%08X", uint32_t{code});
}

std::string RangesOf(const CharSet& chars) {
  std::string text;
  for (const auto& [first, last] : chars.ranges()) {
    text += first == last ? Escaped(first) : Escaped(first) + "-" + Escaped(last);
  }
  return text;
}

}  // namespace

Symbol Symbol::End() { return Symbol('"' + Escaped(kEndOfOutput) + '"'); }

Symbol Symbol::Text(std::string_view utf8) {
  if (utf8.find(kEndOfOutput) != std::string_view::npos) return {};
  std::string notation = "\"";
  for (const char byte : utf8) {
    const bool plain = !absl::ascii_iscntrl(byte) && byte != '"' && byte != '\\';
    notation += plain ? std::string{byte} : Escaped(static_cast<unsigned char>(byte));
  }
  return Symbol(notation + '"');
}

Symbol Symbol::OneOf(const CharSet& chars) {
  if (chars.Has(kEndOfOutput)) return OneOf(chars - CharSet::Only(kEndOfOutput));
  return chars.empty() ? Symbol() : Symbol("[" + RangesOf(chars) + "]");
}

// XGrammar counts only a negated class, and its negation takes in the surrogates.
Symbol Symbol::Run(const CharSet& chars, CountRange count) {
  return Symbol(absl::StrCat("[^\\uD800-\\uDFFF", RangesOf(~chars), "]{", count.least, ",",
                             count.most == kUnbounded ? "" : absl::StrCat(count.most), "}"));
}

Symbol Symbol::Token(TokenId id) { return Symbol(absl::StrCat("Token(", id, ")")); }

Symbol Symbol::TokenBut(std::span<const TokenId> ids) {
  return Symbol(absl::StrCat("ExcludeToken(", absl::StrJoin(ids, ","), ")"));
}

Symbol RuleSet::NewRule(const CharSet& follow) {
  if (rules_.size() >= kMaxGrammarRules) effort_.Exhaust(kMaxGrammarRules, "rules");
  if (effort_.exhausted()) return {};
  const auto number = static_cast<int>(rules_.size());
  rules_.push_back({.follow = follow});
  return Symbol(RuleName(number), number);
}

void RuleSet::Add(const Symbol& rule, Symbols alternative) {
  size_t bytes = 1;
  for (const Symbol& symbol : alternative) bytes += symbol.notation_.size();
  if (std::ranges::any_of(alternative, &std::string::empty, &Symbol::notation_)) {
    effort_.Spend(static_cast<int64_t>(5 * alternative.size() + bytes / 10));
    return;
  }
  notation_bytes_ += bytes;
  if (notation_bytes_ > kMaxRuleBytes) effort_.Exhaust(kMaxRuleBytes, "bytes of rules");
  if (!effort_.exhausted()) rules_[rule.rule_].alternatives.push_back(std::move(alternative));
}

Symbol RuleSet::RuleOf(std::vector<Symbols> alternatives, const CharSet& follow) {
  Symbol rule = NewRule(follow);
  for (Symbols& alternative : alternatives) Add(rule, std::move(alternative));
  return rule;
}

Symbol RuleSet::Shared(const std::string& name, const std::function<Symbol()>& make) {
  const auto found = shared_.find(name);
  if (found != shared_.end()) return found->second;
  Symbol made = make();
  return shared_[name] = std::move(made);
}

std::vector<bool> RuleSet::FindProductive() const {
  struct Candidate {
    int rule = 0;
    int unproven = 0;  // Of the rules that the alternative names.
  };
  std::vector<Candidate> candidates;
  std::vector<std::vector<int>> users(rules_.size());
  std::vector<int> proven;
  for (int rule = 0; rule < std::ssize(rules_); ++rule) {
    for (const Symbols& alternative : rules_[rule].alternatives) {
      Candidate candidate = {rule};
      for (const Symbol& symbol : alternative) {
        if (symbol.rule_ < 0) continue;
        ++candidate.unproven;
        users[symbol.rule_].push_back(static_cast<int>(candidates.size()));
      }
      if (candidate.unproven == 0) proven.push_back(rule);
      candidates.push_back(candidate);
    }
  }
  std::vector<bool> productive(rules_.size());
  for (size_t i = 0; i < proven.size(); ++i) {
    if (productive[proven[i]]) continue;
    productive[proven[i]] = true;
    for (const int user : users[proven[i]]) {
      if (--candidates[user].unproven == 0) proven.push_back(candidates[user].rule);
    }
  }
  return productive;
}

std::vector<RuleText> RuleSet::SpellProductive(const std::vector<bool>& productive) const {
  const auto derives = [&](const Symbol& symbol) {
    return symbol.rule_ < 0 || productive[symbol.rule_];
  };
  std::vector<RuleText> texts;
  for (const Rule& rule : rules_) {
    RuleText& text = texts.emplace_back(RuleText{.follow = RangesOf(rule.follow)});
    for (const Symbols& symbols : rule.alternatives) {
      if (!std::ranges::all_of(symbols, derives)) continue;
      RuleText::Alternative& alternative = text.alternatives.emplace_back();
      for (const Symbol& symbol : symbols) {
        if (symbol.notation_ == R"("")") continue;
        if (alternative.notation.empty()) alternative.first_rule = symbol.rule_;
        text.names_rules |= symbol.rule_ >= 0;
        absl::StrAppend(&alternative.notation, " ", symbol.notation_);
      }
    }
  }
  return texts;
}

absl::StatusOr<std::string> RuleSet::Write(const Symbol& root) const {
  if (effort_.exhausted()) return TooLargeToEnforce(effort_.Excess());
  const std::vector<bool> productive = FindProductive();
  if (!productive[root.rule_]) return InvalidArgument("no answer can satisfy it.");
  return JoinRules(SpellProductive(productive), root.rule_);
}

}  // namespace sluice
