#include "engine/grammar/automaton_rules.h"

#include <algorithm>
#include <deque>

namespace sluice {
namespace {

// Compiling a rule takes a pass over all the tokens that can start it. A counted run and a hub's
// entrances exist to share those passes.
constexpr int kShortestCountedRun = 5;
constexpr size_t kFewestEntrancesOfHub = 3;
constexpr size_t kMostHubPieces = 128;

constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
constexpr std::string_view kEscapeLetters = "\"\\bfnrt";

// Cuts the union of `sets` into pieces that each lie wholly inside or outside each set. Empty if
// that takes too many.
std::vector<CharSet> CutIntoPieces(const std::vector<const CharSet*>& sets, Effort& effort) {
  std::vector<CharSet> pieces;
  for (const CharSet* set : sets) {
    std::vector<CharSet> finer;
    CharSet rest = *set;
    for (const CharSet& piece : pieces) {
      if (!effort.Spend(50 + 4 * std::ssize(set->ranges()))) return {};
      finer.insert(finer.end(), {piece & *set, piece - *set});
      rest = rest - piece;
    }
    finer.push_back(std::move(rest));
    std::erase_if(finer, [](const CharSet& piece) { return piece.empty(); });
    if (finer.size() > kMostHubPieces) return {};
    pieces = std::move(finer);
  }
  return pieces;
}

// Makes a rule for each state and each range of lengths that is left on reaching it.
class AutomatonWriter {
 public:
  AutomatonWriter(const Automaton& automaton, const Spelling& spelling, RuleSet& rules)
      : states_(automaton.states()),
        lengths_(automaton.Lengths()),
        spelling_(spelling),
        rules_(rules) {
    if (spelling.json_escapes)
      verbatim_ = verbatim_ - CharSet::Between(0, 0x1F) - CharSet::Of(U"\"\\");
    if (spelling.terminator) verbatim_ = verbatim_ - CharSet::Only(*spelling.terminator);
    FindHubs();
  }

  Symbol Write() {
    Symbol start = RuleFor({0, spelling_.length});
    for (; !pending_.empty() && !rules_.effort().exhausted(); pending_.pop_front()) {
      Define(pending_.front().first, pending_.front().second);
    }
    return start;
  }

 private:
  using Position = std::pair<int, CountRange>;

  // A hub loops on itself, and many states fall back to it on nearly any character.
  void FindHubs() {
    std::map<int, std::vector<const CharSet*>> entrances;
    for (int state = 0; state < std::ssize(states_); ++state) {
      for (const auto& [target, chars] : states_[state].edges) {
        if (target == state || !states_[target].edges.contains(target)) continue;
        if (chars.Has(CharSet::kLast)) entrances[target].push_back(&chars);
      }
    }
    for (const auto& [hub, sets] : entrances) {
      if (sets.size() >= kFewestEntrancesOfHub) pieces_[hub] = CutIntoPieces(sets, rules_.effort());
    }
  }

  Symbol RuleFor(Position position) {
    auto& [state, left] = position;
    const CountRange possible = lengths_[state];
    if (left.most < std::max(left.least, possible.least) || left.least > possible.most) return {};
    if (left.least <= possible.least) left.least = 0;
    if (left.most >= possible.most) left.most = kUnbounded;
    if (spelling_.anything && left == CountRange{} && AcceptsAnything(state)) {
      return *spelling_.anything;
    }
    const auto [entry, is_new] = rule_at_.try_emplace(position);
    if (is_new) pending_.emplace_back(position, entry->second = rules_.NewRule(spelling_.follow));
    return entry->second;
  }

  bool AcceptsAnything(int state) const {
    const auto loop = states_[state].edges.find(state);
    return states_[state].accepts && loop != states_[state].edges.end() &&
           loop->second == CharSet::All();
  }

  void Define(const Position& position, const Symbol& rule) {
    const auto& [state, left] = position;
    if (DefineAsRun(position, rule)) return;
    if (states_[state].accepts && left.least == 0) {
      rules_.Add(rule, spelling_.terminator ? Symbols{Terminator()} : Symbols{});
    }
    const CountRange then = {std::max(left.least - 1, 0),
                             left.most == kUnbounded ? kUnbounded : left.most - 1};
    for (const auto& [target, chars] : states_[state].edges) {
      const Position next = {target, then};
      const auto hub = pieces_.find(target);
      if (target == state || hub == pieces_.end() || hub->second.empty() ||
          !chars.Has(CharSet::kLast)) {
        AddStep(rule, chars, RuleFor(next));
        continue;
      }
      for (const CharSet& piece : hub->second) {
        if (chars.Has(piece.ranges()[0].first)) rules_.Add(rule, {Entrance(piece, next)});
      }
    }
  }

  Symbol Entrance(const CharSet& piece, const Position& hub) {
    const auto [entry, is_new] = entrances_.try_emplace({piece, hub});
    if (is_new) {
      entry->second = rules_.NewRule(spelling_.follow);
      AddStep(entry->second, piece, RuleFor(hub));
    }
    return entry->second;
  }

  void AddStep(const Symbol& rule, const CharSet& chars, const Symbol& next) {
    rules_.Add(rule, {Symbol::OneOf(chars & verbatim_), next});
    if (!spelling_.json_escapes) return;
    std::u32string letters;
    for (size_t i = 0; i < kEscaped.size(); ++i) {
      if (chars.Has(kEscaped[i])) letters.push_back(kEscapeLetters[i]);
    }
    rules_.Add(rule, {Symbol::Text("\\"), Symbol::OneOf(CharSet::Of(letters)), next});
  }

  // Where all that is left is a number of characters from one set. These cannot be escaped.
  bool DefineAsRun(const Position& position, const Symbol& rule) {
    const auto& [start, left] = position;
    const CountRange own = lengths_[start];
    const CountRange count = {std::max(left.least, own.least), std::min(left.most, own.most)};
    const int counted = count.most == kUnbounded ? count.least : count.most;
    if (!spelling_.terminator || counted < kShortestCountedRun) return false;
    const CharSet& chars = states_[start].edges.begin()->second;
    for (int state = start, read = 0;; ++read) {
      const auto& [accepts, edges] = states_[state];
      if (accepts != (read >= own.least) || !rules_.effort().Spend(4)) return false;
      if (edges.empty()) break;
      if (edges.size() > 1 || edges.begin()->second != chars) return false;
      if (edges.begin()->first == state) break;
      if (read > std::ssize(states_)) return false;
      state = edges.begin()->first;
    }
    if ((chars & verbatim_).empty()) return false;
    rules_.Add(rule, {Symbol::Run(chars & verbatim_, count), Terminator()});
    return true;
  }

  Symbol Terminator() const {
    const char terminator = *spelling_.terminator;
    return terminator == kEndOfOutput ? Symbol::End() : Symbol::Text({&terminator, 1});
  }

  const std::vector<Automaton::State>& states_;
  const std::vector<CountRange> lengths_;
  const Spelling& spelling_;
  RuleSet& rules_;
  CharSet verbatim_ = CharSet::All();
  std::map<int, std::vector<CharSet>> pieces_;  // Of the characters that lead into each hub.
  std::map<std::pair<CharSet, Position>, Symbol> entrances_;
  std::map<Position, Symbol> rule_at_;
  std::deque<std::pair<Position, Symbol>> pending_;
};

}  // namespace

Symbol AddAutomaton(const Automaton& automaton, const Spelling& spelling, RuleSet& rules) {
  if (automaton.states().empty()) return {};
  return AutomatonWriter(automaton, spelling, rules).Write();
}

}  // namespace sluice
