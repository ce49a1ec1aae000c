// The last step to XGrammar's EBNF, which keeps the work of its optimizer in bounds.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace sluice {

struct RuleText {
  struct Alternative {
    std::string notation;  // Each symbol after a space. Empty for the empty text.
    int first_rule = -1;   // If the first symbol is one.
  };

  std::vector<Alternative> alternatives;
  bool names_rules = false;
  std::string follow;  // The inside of a class, or nothing.
};

std::string RuleName(int number);

// Leaves out the rules that have no alternatives.
std::string JoinRules(std::span<const RuleText> rules, int root);

}  // namespace sluice
