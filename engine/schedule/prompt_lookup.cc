#include "engine/schedule/prompt_lookup.h"

#include <algorithm>
#include <utility>

#include "engine/schedule/step.h"

namespace sluice {
namespace {

// These bound the work for a token.
constexpr int kLongEnough = 32;
constexpr int kMostCandidates = 32;

// For each grade: its shortest match, and the chance expected of it in a new sequence.
constexpr std::array kShortest = {2, 3, 4, 6, 9, 16, 32};
constexpr std::array kExpected = {0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.95};
constexpr double kMemory = 48;

int GradeOf(int length) {
  return static_cast<int>(std::ranges::upper_bound(kShortest, length) - kShortest.begin()) - 1;
}

}  // namespace

void PromptLookup::Follow(const Request& request) {
  static_assert(kShortest.size() == kGrades && kExpected.size() == kGrades);
  while (tokens_.size() < request.prompt.size() + request.output.size()) {
    const TokenId token = TokenAt(request, static_cast<int>(tokens_.size()));
    if (length_ > 0) Score(token);
    Index(token);
    if (tokens_.size() >= request.prompt.size()) FindLongerMatch();
  }
}

void PromptLookup::Score(TokenId token) {
  const bool hit = tokens_[source_++] == token;
  HitRate& rate = rates_[GradeOf(length_)];
  rate.Fade(kMemory);
  rate.Note(hit, !hit);
  length_ = hit ? length_ + 1 : 0;
}

void PromptLookup::Index(TokenId token) {
  const auto before = static_cast<uint32_t>(tokens_.empty() ? -1 : tokens_.back());
  int& latest = latest_.try_emplace(uint64_t{before} << 32 | token, -1).first->second;
  earlier_.push_back(std::exchange(latest, static_cast<int>(tokens_.size())));
  tokens_.push_back(token);
}

// Of equals, the present match stays, and otherwise the latest is taken.
void PromptLookup::FindLongerMatch() {
  const int last = static_cast<int>(tokens_.size()) - 1;
  int end = earlier_[last];
  for (int tried = 0; end >= 0 && tried < kMostCandidates && length_ < kLongEnough; ++tried) {
    const int most = std::min(end + 1, kLongEnough);
    int length = 0;
    while (length < most && tokens_[end - length] == tokens_[last - length]) ++length;
    if (length > length_) {
      length_ = length;
      source_ = end + 1;
    }
    end = earlier_[end];
  }
}

double PromptLookup::Chance(int depth) const {
  if (length_ == 0) return 0;
  const int grade = GradeOf(length_ + depth);
  return rates_[grade].Chance(kExpected[grade]);
}

std::vector<TokenId> PromptLookup::Guess(int tokens) const {
  // A copy that runs into the end goes on with what was guessed: a loop.
  const int period = static_cast<int>(tokens_.size()) - source_;
  std::vector<TokenId> guess(tokens);
  for (int i = 0; i < tokens; ++i) guess[i] = tokens_[source_ + i % period];
  return guess;
}

}  // namespace sluice
