#include "engine/text/stop_strings.h"

#include <numeric>

namespace sluice {
namespace {

uint64_t EdgeKey(size_t state, char byte) {
  return uint64_t{state} << 8 | static_cast<uint8_t>(byte);
}

}  // namespace

// All stops advance together, a byte a round, because a state's fallback is a shorter state and
// must be finished first.
StopMatcher::StopMatcher(std::span<const std::string> stops, bool include_stop)
    : include_stop_(include_stop), states_(1) {
  for (const std::string& stop : stops) stop_lengths_.push_back(stop.size());
  std::vector<size_t> reached(stops.size(), 0);
  std::vector<size_t> unfinished(stops.size());
  std::iota(unfinished.begin(), unfinished.end(), 0);
  for (size_t at = 0; !unfinished.empty(); ++at) {
    std::erase_if(unfinished, [&](size_t i) { return stops[i].size() == at; });
    for (const size_t i : unfinished) {
      reached[i] = Extend(reached[i], stops[i][at]);
      if (at + 1 == stops[i].size()) states_[reached[i]].stop = i;
    }
  }
}

size_t StopMatcher::Extend(size_t parent, char byte) {
  const auto [edge, is_new] = edges_.try_emplace(EdgeKey(parent, byte), states_.size());
  if (is_new) {
    const size_t fallback = parent == 0 ? 0 : Next(states_[parent].fallback, byte);
    states_.push_back({states_[parent].length + 1, fallback, states_[fallback].stop});
  }
  return edge->second;
}

size_t StopMatcher::Next(size_t state, char byte) const {
  for (;; state = states_[state].fallback) {
    if (const auto edge = edges_.find(EdgeKey(state, byte)); edge != edges_.end()) {
      return edge->second;
    }
    if (state == 0) return 0;
  }
}

std::string StopMatcher::Push(std::string_view piece) {
  if (stopped()) return {};
  for (const char byte : piece) {
    buffer_ += byte;
    state_ = Next(state_, byte);
    match_ = states_[state_].stop;
    if (stopped()) return ReleaseAllBut(include_stop_ ? 0 : stop_lengths_[*match_]);
  }
  return ReleaseAllBut(include_stop_ ? 0 : states_[state_].length);
}

std::string StopMatcher::Flush() {
  if (stopped()) return {};
  state_ = 0;
  return ReleaseAllBut(0);
}

std::string StopMatcher::ReleaseAllBut(size_t held) {
  std::string text = buffer_.substr(released_, buffer_.size() - held - released_);
  released_ += text.size();
  // Erasing on every call would move a long held prefix once for each byte.
  if (released_ >= held) {
    buffer_.erase(0, released_);
    released_ = 0;
  }
  return text;
}

}  // namespace sluice
