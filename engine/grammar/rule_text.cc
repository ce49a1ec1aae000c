// XGrammar's optimizer cannot be paused, and two of its passes are quadratic. One copies a rule of
// terminals into each alternative that starts with it. The other merges a rule's alternatives one
// byte at a time, going over all of them for each. Where that would cost much, an alternative is
// put behind a rule for the empty text, which neither pass sees through.

#include "engine/grammar/rule_text.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace sluice {
namespace {

constexpr double kOptimizerBudget = 2e7;  // Bytes of alternatives, times passes over them.
constexpr double kFewestPasses = 32;      // So that the budget bounds memory too.
constexpr size_t kLongAlternative = 512;

// Of a rule's alternatives.
struct Extent {
  double count = 0;
  double bytes = 0;
  double longest = 0;
};

bool IsLong(const RuleText::Alternative& alternative) {
  return alternative.notation.size() > kLongAlternative;
}

// What the optimizer copies of the rule, which may be nothing.
Extent CopiedPart(const RuleText& rule) {
  if (rule.names_rules) return {};
  Extent extent;
  for (const RuleText::Alternative& alternative : rule.alternatives) {
    if (alternative.notation.empty()) return {};
    const auto bytes = static_cast<double>(alternative.notation.size());
    extent = {extent.count + 1, extent.bytes + bytes, std::max(extent.longest, bytes)};
  }
  return extent;
}

class RuleJoiner {
 public:
  explicit RuleJoiner(std::span<const RuleText> rules) : rules_(rules) {
    for (const RuleText& rule : rules) copied_.push_back(CopiedPart(rule));
  }

  std::string Join(int root) {
    std::string text = absl::StrCat("root ::= ", RuleName(root), "\nempty ::= \"\"\n");
    for (int number = 0; number < std::ssize(rules_); ++number) {
      if (!rules_[number].alternatives.empty()) text += Define(RuleName(number), rules_[number]);
    }
    return text;
  }

 private:
  Extent CopiedInto(const RuleText::Alternative& alternative) const {
    return alternative.first_rule < 0 ? Extent() : copied_[alternative.first_rule];
  }

  // Takes the rule's cost from the budget if it is there. Short alternatives alone are free.
  bool Afford(const RuleText& rule) {
    Extent whole = {.longest = kFewestPasses};
    bool copies = false;
    for (const RuleText::Alternative& alternative : rule.alternatives) {
      const Extent copied = CopiedInto(alternative);
      const auto own = static_cast<double>(alternative.notation.size());
      copies |= copied.count > 0;
      whole.bytes += copied.bytes + own * std::max(copied.count, 1.0);
      whole.longest = std::max(whole.longest, copied.longest + own);
    }
    if (!copies && std::ranges::count_if(rule.alternatives, IsLong) < 2) return true;
    if (whole.bytes * whole.longest > budget_) return false;
    budget_ -= whole.bytes * whole.longest;
    return true;
  }

  std::string Define(const std::string& name, const RuleText& rule) {
    const bool as_it_is = Afford(rule);
    std::string text = name;
    std::string set_apart;
    const char* separator = " ::=";
    for (const RuleText::Alternative& alternative : rule.alternatives) {
      text += std::exchange(separator, " |");
      if (!as_it_is && IsLong(alternative)) {
        const std::string part = absl::StrCat("part", parts_++);
        absl::StrAppend(&text, " ", part);
        absl::StrAppend(&set_apart, part, " ::= empty", alternative.notation, "\n");
        continue;
      }
      if (!as_it_is && CopiedInto(alternative).count > 0) text += " empty";
      text += alternative.notation.empty() ? " \"\"" : alternative.notation;
    }
    if (!rule.follow.empty()) absl::StrAppend(&text, " (= [", rule.follow, "])");
    return absl::StrCat(text, "\n", set_apart);
  }

  const std::span<const RuleText> rules_;
  std::vector<Extent> copied_;  // By rule.
  double budget_ = kOptimizerBudget;
  int parts_ = 0;
};

}  // namespace

std::string RuleName(int number) { return absl::StrCat("r", number); }

std::string JoinRules(std::span<const RuleText> rules, int root) {
  return RuleJoiner(rules).Join(root);
}

}  // namespace sluice
