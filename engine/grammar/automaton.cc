#include "engine/grammar/automaton.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "engine/base/limits.h"
#include "engine/text/utf8.h"

namespace sluice {
namespace {

constexpr int kStepsPerEdge = 40;
constexpr int kNowhere = -1;

// The edges of `state` with each target renamed, and without those that are renamed to kNowhere.
std::map<int, CharSet> Renamed(const Automaton::State& state, const std::vector<int>& names) {
  std::map<int, CharSet> edges;
  for (const auto& [target, chars] : state.edges) {
    if (names[target] == kNowhere) continue;
    const auto [edge, is_new] = edges.try_emplace(names[target], chars);
    if (!is_new) edge->second = edge->second | chars;
  }
  return edges;
}

int64_t CostOf(const Automaton::State& state) {
  int64_t ranges = 1;
  for (const auto& [target, chars] : state.edges) ranges += std::ssize(chars.ranges());
  return ranges * kStepsPerEdge;
}

}  // namespace

Automaton Automaton::Explore(const Key& start, const std::function<Moves(const Key&)>& moves_of,
                             Effort& effort) {
  Automaton result;
  std::map<Key, int> numbers = {{start, 0}};
  std::vector<const Key*> keys = {&numbers.begin()->first};
  while (result.states_.size() < keys.size()) {
    Moves moves = moves_of(*keys[result.states_.size()]);
    State state = {.accepts = moves.accepts};
    for (auto& [key, ranges] : moves.edges) {
      CharSet chars(std::move(ranges));
      if (chars.empty()) continue;
      const auto [entry, is_new] = numbers.try_emplace(key, keys.size());
      if (is_new) keys.push_back(&entry->first);
      state.edges[entry->second] = std::move(chars);
    }
    if (keys.size() > kMaxAutomatonStates) effort.Exhaust(kMaxAutomatonStates, "states");
    if (!effort.Spend(CostOf(state))) return {};
    result.states_.push_back(std::move(state));
  }
  result.Minimize(effort);
  return result;
}

// A key is how many bytes were read, and then the texts that start with them.
Automaton Automaton::OfTexts(std::span<const std::string> texts, Effort& effort) {
  Key start = {0};
  for (int i = 0; i < std::ssize(texts); ++i) start.push_back(i);
  const auto moves_of = [&](const Key& key) {
    Moves moves;
    std::map<char32_t, Key> next;
    for (const int text : std::span(key).subspan(1)) {
      const std::string_view rest = std::string_view(texts[text]).substr(key[0]);
      moves.accepts |= rest.empty();
      if (rest.empty()) continue;
      const Utf8Char first = FirstChar(rest);
      const int read = key[0] + static_cast<int>(first.length);
      next.try_emplace(first.code, Key{read}).first->second.push_back(text);
    }
    for (const auto& [code, target] : next) moves.edges[target].push_back({code, code});
    return moves;
  };
  return Explore(start, moves_of, effort);
}

Automaton Automaton::Anything() {
  Automaton anything;
  anything.states_.push_back({.accepts = true, .edges = {{0, CharSet::All()}}});
  return anything;
}

Automaton Automaton::Intersect(const Automaton& other, Effort& effort) const {
  if (states_.empty() || other.states_.empty()) return {};
  const auto moves_of = [&](const Key& key) {
    const State& ours = states_[key[0]];
    const State& theirs = other.states_[key[1]];
    Moves moves = {.accepts = ours.accepts && theirs.accepts};
    if (!effort.Spend(CostOf(ours) * CostOf(theirs) / kStepsPerEdge)) return moves;
    for (const auto& [our_target, our_chars] : ours.edges) {
      for (const auto& [their_target, their_chars] : theirs.edges) {
        moves.edges[{our_target, their_target}] = (our_chars & their_chars).ranges();
      }
    }
    return moves;
  };
  return Explore({0, 0}, moves_of, effort);
}

Automaton Automaton::Complement(Effort& effort) const {
  if (states_.empty()) return Anything();
  const auto moves_of = [&](const Key& key) {
    Moves moves = {.accepts = key[0] == kNowhere || !states_[key[0]].accepts};
    std::vector<CharSet::Range> taken;
    if (key[0] != kNowhere) {
      for (const auto& [target, chars] : states_[key[0]].edges) {
        moves.edges[{target}] = chars.ranges();
        taken.insert(taken.end(), chars.ranges().begin(), chars.ranges().end());
      }
    }
    moves.edges[{kNowhere}] = (~CharSet(std::move(taken))).ranges();
    return moves;
  };
  return Explore({0}, moves_of, effort);
}

bool Automaton::Accepts(std::string_view utf8, Effort& effort) const {
  if (states_.empty()) return false;
  const State* state = states_.data();
  while (!utf8.empty()) {
    if (!effort.Spend(std::ssize(state->edges))) return false;
    const Utf8Char next = FirstChar(utf8);
    const auto edge = std::ranges::find_if(
        state->edges, [&](const auto& each) { return each.second.Has(next.code); });
    if (edge == state->edges.end()) return false;
    state = &states_[edge->first];
    utf8.remove_prefix(next.length);
  }
  return state->accepts;
}

// Before Minimize, a state that leads nowhere has `least` unbounded.
std::vector<CountRange> Automaton::Lengths() const {
  std::vector<CountRange> lengths(states_.size(), {kUnbounded, kUnbounded});
  std::vector<std::vector<int>> sources(states_.size());
  std::vector<int> queue;
  for (int state = 0; state < std::ssize(states_); ++state) {
    for (const auto& [target, chars] : states_[state].edges) sources[target].push_back(state);
    if (!states_[state].accepts) continue;
    lengths[state].least = 0;
    queue.push_back(state);
  }
  std::vector<int> open_edges(states_.size());
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int source : sources[queue[i]]) {
      ++open_edges[source];
      if (lengths[source].least != kUnbounded) continue;
      lengths[source].least = lengths[queue[i]].least + 1;
      queue.push_back(source);
    }
  }
  // Backwards from the ends, longest last. What this does not reach leads into a cycle.
  std::erase_if(queue, [&](int state) { return open_edges[state] > 0; });
  for (const int state : queue) lengths[state].most = 0;
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int source : sources[queue[i]]) {
      if (--open_edges[source] > 0) continue;
      lengths[source].most = lengths[queue[i]].most + 1;
      queue.push_back(source);
    }
  }
  return lengths;
}

// Moore's algorithm. Starting from the lengths saves it a round for each state of a long chain.
void Automaton::Minimize(Effort& effort) {
  const std::vector<CountRange> lengths = Lengths();
  if (lengths[0].least == kUnbounded) return states_.clear();
  std::vector<int> groups(states_.size());
  for (size_t state = 0; state < states_.size(); ++state) {
    groups[state] = lengths[state].least == kUnbounded ? kNowhere : 0;
  }
  for (size_t count = 0;;) {
    std::map<std::tuple<CountRange, int, std::map<int, CharSet>>, int> refined;
    std::vector<int> next = groups;
    for (size_t state = 0; state < states_.size(); ++state) {
      if (groups[state] == kNowhere) continue;
      if (!effort.Spend(CostOf(states_[state]))) return states_.clear();
      const auto traits =
          std::tuple(lengths[state], groups[state], Renamed(states_[state], groups));
      next[state] = refined.try_emplace(traits, refined.size()).first->second;
    }
    groups = std::move(next);
    if (std::exchange(count, refined.size()) == refined.size()) break;
  }
  std::vector<State> merged;
  for (size_t state = 0; state < states_.size(); ++state) {
    if (groups[state] != std::ssize(merged)) continue;
    merged.push_back({states_[state].accepts, Renamed(states_[state], groups)});
  }
  states_ = std::move(merged);
}

}  // namespace sluice
