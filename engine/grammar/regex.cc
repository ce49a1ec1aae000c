#include "engine/grammar/regex.h"

#include <algorithm>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/grammar/regex_syntax.h"

namespace sluice {
namespace {

using Kind = RegexNode::Kind;

bool IsLookahead(const RegexNode& node) {
  return node.kind == Kind::kAhead || node.kind == Kind::kNotAhead;
}

bool HasLookahead(const RegexNode& node) {
  return IsLookahead(node) || std::ranges::any_of(node.parts, HasLookahead);
}

// Thompson's construction, and the subset construction on that.
class Determinizer {
 public:
  // `pattern` has no lookahead.
  Determinizer(const RegexNode& pattern, Effort& effort) : effort_(effort) {
    start_ = Add(pattern, kAccept);
  }

  Automaton Run() {
    if (effort_.exhausted()) return {};
    seen_.resize(places_.size());
    return Automaton::Explore(
        Close({start_}, /*at_start=*/true), [&](const auto& key) { return MovesOf(key); }, effort_);
  }

 private:
  struct Place {
    const RegexNode* condition = nullptr;  // Of moving on: a kChars, kStart or kEnd.
    std::vector<int> next;
  };

  static constexpr int kAccept = 0;

  int NewPlace(const RegexNode* condition, std::vector<int> next) {
    if (places_.size() >= kMaxRegexTerms) {
      effort_.Exhaust(kMaxRegexTerms, "terms once its repetitions are written out");
    }
    places_.push_back({condition, std::move(next)});
    return static_cast<int>(places_.size()) - 1;
  }

  // The place from which `node` leads to `next`.
  int Add(const RegexNode& node, int next) {
    if (!effort_.Spend(10)) return next;
    if (node.kind == Kind::kRepeat) return AddRepeat(node.parts[0], node.count, next);
    if (node.kind == Kind::kSequence) {
      for (size_t i = node.parts.size(); i-- > 0;) next = Add(node.parts[i], next);
      return next;
    }
    if (node.kind != Kind::kChoice) return NewPlace(&node, {next});
    std::vector<int> choices;
    choices.reserve(node.parts.size());
    for (const RegexNode& part : node.parts) choices.push_back(Add(part, next));
    return NewPlace(nullptr, std::move(choices));
  }

  int AddRepeat(const RegexNode& node, CountRange count, int next) {
    int place = next;
    if (count.most == kUnbounded) {
      place = NewPlace(nullptr, {next});
      const int again = Add(node, place);
      places_[place].next.push_back(again);
    } else {
      for (int i = count.least; i < count.most && !effort_.exhausted(); ++i) {
        place = NewPlace(nullptr, {Add(node, place), next});
      }
    }
    for (int i = 0; i < count.least && !effort_.exhausted(); ++i) place = Add(node, place);
    return place;
  }

  // The places that wait for a character, after kAccept if the text may end here.
  Automaton::Key Close(std::vector<int> pending, bool at_start) {
    Automaton::Key key;
    std::vector<int> past_end;
    ++round_;
    for (const bool at_end : {false, true}) {
      if (at_end) pending = past_end;
      while (!pending.empty() && effort_.Spend(2)) {
        const int number = pending.back();
        pending.pop_back();
        if (std::exchange(seen_[number], round_) == round_) continue;
        const auto& [condition, next] = places_[number];
        const Kind kind = condition != nullptr ? condition->kind : Kind::kChoice;
        if (number == kAccept || (kind == Kind::kChars && !at_end)) key.push_back(number);
        if (kind == Kind::kChars || (kind == Kind::kStart && !at_start)) continue;
        std::vector<int>& reached = kind == Kind::kEnd && !at_end ? past_end : pending;
        reached.insert(reached.end(), next.begin(), next.end());
      }
    }
    std::ranges::sort(key);
    return key;
  }

  Automaton::Moves MovesOf(std::span<const int> key) {
    Automaton::Moves moves = {.accepts = !key.empty() && key[0] == kAccept};
    if (moves.accepts) key = key.subspan(1);
    std::vector<char32_t> cuts;
    for (const int place : key) {
      for (const auto& [first, last] : places_[place].condition->chars.ranges()) {
        cuts.insert(cuts.end(), {first, last + 1});
      }
      if (!effort_.Spend(4 * std::ssize(places_[place].condition->chars.ranges()))) return moves;
    }
    std::ranges::sort(cuts);
    cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());
    for (size_t i = 0; i + 1 < cuts.size() && effort_.Spend(10 + std::ssize(key)); ++i) {
      std::vector<int> next;
      for (const int place : key) {
        if (places_[place].condition->chars.Has(cuts[i])) next.push_back(places_[place].next[0]);
      }
      if (next.empty()) continue;
      moves.edges[Close(std::move(next), /*at_start=*/false)].push_back({cuts[i], cuts[i + 1] - 1});
    }
    return moves;
  }

  Effort& effort_;
  std::vector<Place> places_{1};
  int start_ = kAccept;
  std::vector<int> seen_;  // By place, the last round of Close that came by.
  int round_ = 0;
};

absl::StatusOr<Automaton> Determinize(RegexNode pattern, bool open_start, bool open_end,
                                      Effort& effort) {
  if (HasLookahead(pattern)) {
    return InvalidArgument("lookahead is supported only at the very start of a pattern");
  }
  const RegexNode anything = {.kind = Kind::kRepeat,
                              .parts = {{.kind = Kind::kChars, .chars = CharSet::All()}}};
  RegexNode whole;
  if (open_start) whole.parts.push_back(anything);
  whole.parts.push_back(std::move(pattern));
  if (open_end) whole.parts.push_back(anything);
  return Determinizer(whole, effort).Run();
}

// Takes the lookaheads that come before any character out of `pattern`.
std::vector<RegexNode> TakeLookaheads(RegexNode& pattern) {
  std::vector<RegexNode> lookaheads;
  if (pattern.kind != Kind::kSequence) return lookaheads;
  for (RegexNode& part : pattern.parts) {
    if (part.kind == Kind::kStart) continue;
    if (!IsLookahead(part)) break;
    lookaheads.push_back(std::exchange(part, {}));
  }
  return lookaheads;
}

}  // namespace

absl::StatusOr<Automaton> CompileRegex(std::string_view pattern, RegexScope scope, Effort& effort) {
  ASSIGN_OR_RETURN(RegexNode tree, ParseRegex(pattern));
  effort.Spend(20 * std::ssize(pattern));
  std::vector<RegexNode> lookaheads = TakeLookaheads(tree);
  const bool anywhere = scope == RegexScope::kAnywhere;
  ASSIGN_OR_RETURN(Automaton matches,
                   Determinize(std::move(tree), anywhere && lookaheads.empty(), anywhere, effort));
  for (RegexNode& lookahead : lookaheads) {
    ASSIGN_OR_RETURN(Automaton ahead, Determinize(std::move(lookahead.parts[0]),
                                                  /*open_start=*/false, /*open_end=*/true, effort));
    if (lookahead.kind == Kind::kNotAhead) ahead = ahead.Complement(effort);
    matches = matches.Intersect(ahead, effort);
  }
  if (!effort.exhausted()) return matches;
  return InvalidArgument("it is too complex, as it needs ", effort.Excess(),
                         ". Lower its repetition counts");
}

}  // namespace sluice
