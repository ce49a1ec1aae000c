// Deterministic automata over characters, by which several limits on one string become one.
#pragma once

#include <climits>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/grammar/char_set.h"
#include "engine/grammar/effort.h"

namespace sluice {

inline constexpr int kUnbounded = INT_MAX;

// Both ends are included.
struct CountRange {
  int least = 0;
  int most = kUnbounded;

  bool Has(int count) const { return least <= count && count <= most; }
  auto operator<=>(const CountRange&) const = default;
};

// Minimal, and every state leads to one that accepts. With no states it accepts nothing.
class Automaton {
 public:
  struct State {
    bool accepts = false;
    std::map<int, CharSet> edges;  // By target. No character is in two.
  };

  // Stands for a state while an automaton is being explored.
  using Key = std::vector<int>;
  struct Moves {
    bool accepts = false;
    std::map<Key, std::vector<CharSet::Range>> edges;
  };

  // All that can be reached from `start`.
  static Automaton Explore(const Key& start, const std::function<Moves(const Key&)>& moves_of,
                           Effort& effort);
  // Exactly these texts, which are UTF-8.
  static Automaton OfTexts(std::span<const std::string> texts, Effort& effort);
  static Automaton Anything();

  Automaton Intersect(const Automaton& other, Effort& effort) const;
  Automaton Complement(Effort& effort) const;

  bool Accepts(std::string_view utf8, Effort& effort) const;

  // The first is the start.
  const std::vector<State>& states() const { return states_; }
  // For each state, how many characters may follow.
  std::vector<CountRange> Lengths() const;

 private:
  void Minimize(Effort& effort);

  std::vector<State> states_;
};

}  // namespace sluice
