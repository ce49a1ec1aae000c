#include "tools/bench/workload.h"

#include <array>
#include <cmath>
#include <limits>

#include "engine/base/random.h"

namespace sluice::bench {
namespace {

// Requests use their index as their random stream, so these two lie above any index.
constexpr uint32_t kPrefixStream = std::numeric_limits<uint32_t>::max();
constexpr uint32_t kArrivalStream = kPrefixStream - 1;

// Common enough to be one token each in any English vocabulary.
constexpr std::array kWords = {
    "time",  "year",  "way",   "day",   "thing", "world", "life",  "hand",  "part",  "child",
    "eye",   "place", "work",  "week",  "case",  "point", "group", "fact",  "water", "room",
    "house", "road",  "light", "river", "book",  "word",  "city",  "tree",  "door",  "table",
    "good",  "new",   "first", "last",  "long",  "great", "small", "old",   "high",  "early",
    "make",  "know",  "take",  "see",   "come",  "think", "look",  "want",  "give",  "find",
    "and",   "the",   "with",  "from",  "over",  "under", "after", "about", "near",  "into"};

// A number below `bound` for one position of one prompt.
int Draw(const Workload& workload, int index, int position, int bound) {
  const uint32_t stream = position < workload.prefix_len ? kPrefixStream : index;
  return static_cast<int>(CounterUniform(workload.seed, stream, position) * bound);
}

}  // namespace

std::vector<TokenId> Workload::TokenPrompt(int index) const {
  // Many vocabularies start with their control tokens.
  const int lowest = vocab_size / 100;
  std::vector<TokenId> ids(input_len);
  for (int position = 0; position < input_len; ++position) {
    ids[position] = lowest + Draw(*this, index, position, vocab_size - lowest);
  }
  return ids;
}

std::string Workload::WordPrompt(int index) const {
  std::string text;
  for (int position = 0; position < input_len; ++position) {
    if (position > 0) text += ' ';
    text += kWords[Draw(*this, index, position, kWords.size())];
  }
  return text;
}

std::vector<double> PoissonArrivals(int count, double rate, uint64_t seed) {
  std::vector<double> times(count);
  for (int i = 1; i < count; ++i) {
    times[i] = times[i - 1] - std::log1p(-CounterUniform(seed, kArrivalStream, i)) / rate;
  }
  return times;
}

}  // namespace sluice::bench
