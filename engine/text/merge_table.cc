#include "engine/text/merge_table.h"

#include <algorithm>
#include <array>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

namespace sluice {
namespace {

// Up to here, looking through all pairs for the best is faster than keeping them in order.
constexpr size_t kMostToScan = 64;

uint64_t PairKey(TokenId left, TokenId right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

// Orders merges by rank and then by position, which is its low half.
uint64_t Priority(uint32_t rank, uint32_t position) { return uint64_t{rank} << 32 | position; }

// Moves the tokens that `next` still links to the front, and returns their count.
template <typename Links>
size_t Compact(std::span<TokenId> tokens, const Links& next) {
  size_t count = 0;
  for (size_t at = 0; at < tokens.size(); at = next[at]) tokens[count++] = tokens[at];
  return count;
}

}  // namespace

void MergeTable::Add(TokenId left, TokenId right, TokenId result, bool result_is_special) {
  merges_[PairKey(left, right)] = {2 * added_++ + (result_is_special ? 1 : 0), result};
}

inline MergeTable::Merge MergeTable::Find(TokenId left, TokenId right, bool allow_special) const {
  const auto found = merges_.find(PairKey(left, right));
  if (found == merges_.end() || (found->second.rank % 2 == 1 && !allow_special)) return {};
  return found->second;
}

size_t MergeTable::Apply(std::span<TokenId> tokens, bool allow_special) const {
  if (tokens.size() < 2) return tokens.size();
  return tokens.size() <= kMostToScan ? ApplyByScanning(tokens, allow_special)
                                      : ApplyByHeap(tokens, allow_special);
}

size_t MergeTable::ApplyByScanning(std::span<TokenId> tokens, bool allow_special) const {
  // Of the token that starts at each position with the one after it.
  std::array<uint64_t, kMostToScan> priorities;
  std::array<TokenId, kMostToScan> results;
  std::array<uint8_t, kMostToScan + 1> previous;
  std::array<uint8_t, kMostToScan> next;
  const uint32_t end = tokens.size();
  const auto propose = [&](uint32_t at) {
    const Merge merge =
        next[at] == end ? Merge{} : Find(tokens[at], tokens[next[at]], allow_special);
    priorities[at] = Priority(merge.rank, at);
    results[at] = merge.result;
  };
  for (uint32_t at = 0; at < end; ++at) {
    previous[at + 1] = at;
    next[at] = at + 1;
    propose(at);
  }
  while (true) {
    uint64_t best = priorities[0];
    for (uint32_t at = 1; at + 1 < end; ++at) best = std::min(best, priorities[at]);
    if (best >> 32 == kNever) break;
    const auto left = static_cast<uint32_t>(best);
    const uint32_t right = next[left];
    tokens[left] = results[left];
    priorities[right] = Priority(kNever, right);
    next[left] = next[right];
    previous[next[left]] = left;
    if (left > 0) propose(previous[left]);
    propose(left);
  }
  return Compact(tokens, next);
}

size_t MergeTable::ApplyByHeap(std::span<TokenId> tokens, bool allow_special) const {
  const uint32_t end = tokens.size();
  std::vector<uint32_t> previous(end + 1);
  std::vector<uint32_t> next(end);  // `end` for the last, and once merged into its neighbour.
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> heap;
  const auto merge_at = [&](uint32_t at) {
    return next[at] == end ? Merge{} : Find(tokens[at], tokens[next[at]], allow_special);
  };
  const auto propose = [&](uint32_t at) {
    if (const Merge merge = merge_at(at); merge.rank != kNever) heap.push(Priority(merge.rank, at));
  };
  for (uint32_t at = 0; at < end; ++at) {
    previous[at + 1] = at;
    next[at] = at + 1;
    propose(at);
  }
  while (!heap.empty()) {
    const uint64_t best = heap.top();
    heap.pop();
    const auto left = static_cast<uint32_t>(best);
    const Merge merge = merge_at(left);
    if (merge.rank != best >> 32) continue;  // One of the two has changed since it was proposed.
    tokens[left] = merge.result;
    next[left] = std::exchange(next[next[left]], end);
    previous[next[left]] = left;
    if (left > 0) propose(previous[left]);
    propose(left);
  }
  return Compact(tokens, next);
}

}  // namespace sluice
