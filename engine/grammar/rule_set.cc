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

constexpr size_t kMostNotationBytes = 1 << 20;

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

Symbol Symbol::Text(std::string_view utf8) {
  std::string notation = "\"";
  for (const char byte : utf8) {
    const bool plain = !absl::ascii_iscntrl(byte) && byte != '"' && byte != '\\';
    notation += plain ? std::string{byte} : Escaped(static_cast<unsigned char>(byte));
  }
  return Symbol(notation + '"');
}

Symbol Symbol::OneOf(const CharSet& chars) {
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
  if (rules_.size() >= kMaxGrammarRules) effort_.Exhaust();
  if (effort_.exhausted()) return {};
  const auto number = static_cast<int>(rules_.size());
  rules_.push_back({.follow = follow});
  return Symbol(absl::StrCat("r", number), number);
}

void RuleSet::Add(const Symbol& rule, Symbols alternative) {
  for (const Symbol& symbol : alternative) {
    if (symbol.notation_.empty()) return;
    notation_bytes_ += symbol.notation_.size();
  }
  if (++notation_bytes_ > kMostNotationBytes) effort_.Exhaust();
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

absl::StatusOr<std::string> RuleSet::Write(const Symbol& root) const {
  if (effort_.exhausted()) {
    return InvalidArgument(
        "it is too large to enforce. Use fewer alternatives or lower repetition counts.");
  }
  const std::vector<bool> productive = FindProductive();
  const auto derives = [&](const Symbol& symbol) {
    return symbol.rule_ < 0 ? !symbol.notation_.empty() : productive[symbol.rule_];
  };
  if (!derives(root)) return InvalidArgument("no answer can satisfy it.");
  std::string text = "root ::= " + root.notation_ + "\n";
  for (int rule = 0; rule < std::ssize(rules_); ++rule) {
    if (!productive[rule]) continue;
    absl::StrAppend(&text, "r", rule);
    const char* separator = " ::=";
    for (const Symbols& alternative : rules_[rule].alternatives) {
      if (!std::ranges::all_of(alternative, derives)) continue;
      absl::StrAppend(&text, std::exchange(separator, " |"), alternative.empty() ? " \"\"" : "");
      for (const Symbol& symbol : alternative) absl::StrAppend(&text, " ", symbol.notation_);
    }
    const CharSet& follow = rules_[rule].follow;
    text += follow.empty() ? "\n" : " (= [" + RangesOf(follow) + "])\n";
  }
  return text;
}

}  // namespace sluice
