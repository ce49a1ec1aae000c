#include "tests/engine/toy_executor.h"

#include <algorithm>

#include "engine/base/random.h"

namespace sluice::test {
namespace {

constexpr int kVocabulary = 23;

// A sequence so far, and the sum of its slots.
struct Past {
  uint64_t SlotFor(TokenId id) const { return Mix64(history + id); }
  void Add(TokenId id, uint64_t slot) {
    tokens.push_back(id);
    history += slot;
  }
  void Add(TokenId id) { Add(id, SlotFor(id)); }

  ScoredToken Score(TokenId id) const { return {id, static_cast<float>(history >> 44)}; }
  ScoredToken Next(const Request& request) const {
    const int back = request.sampling.top_k;
    const bool copies = back > 0 && back <= std::ssize(tokens) && history % 16 != 0;
    return Score(copies ? tokens.end()[-back] : history % kVocabulary);
  }

  std::vector<TokenId> tokens;
  uint64_t history = 0;
};

size_t PlaceOf(const StepItem& item, int position) {
  if (position / kBlockTokens >= std::ssize(item.blocks)) return SIZE_MAX;
  return item.blocks[position / kBlockTokens] * kBlockTokens + position % kBlockTokens;
}

}  // namespace

StepResult ToyExecutor::Run(const StepPlan& plan) {
  StepResult result;
  for (const StepItem& item : plan.items) {
    Past past;
    for (int position = 0; position < item.end; ++position) {
      const bool pending = item.ahead && position == item.begin;
      const TokenId id = pending ? pending_.at(item.slot) : TokenAt(item, position);
      uint64_t& slot = slots_.at(PlaceOf(item, position));
      if (position >= item.begin) slot = past.SlotFor(id);
      past.Add(id, slot);
      if (position >= item.begin && position >= item.score_begin && position < item.score_end) {
        result.rows.emplace_back(past.Score(item.request->prompt[position + 1]));
      }
      if (position >= item.end - item.samples) {
        pending_[item.slot] = result.rows.emplace_back(past.Next(*item.request))->id;
      }
    }
  }
  return result;
}

bool ToyExecutor::Draft(StepPlan& plan, int right_percent) {
  for (const DraftItem& draft : plan.drafts) {
    StepItem& item = plan.items[draft.item];
    Past past;
    for (int position = 0; position < draft.end + std::max(draft.tokens - 1, 0); ++position) {
      const TokenId id = TokenAt(item, position);
      uint64_t& slot = draft_slots_.at(PlaceOf(item, position));
      if (position >= draft.begin) slot = past.SlotFor(id);
      if (slot != past.SlotFor(id)) return false;
      past.Add(id, slot);
      if (draft.tokens == 0 || position + 1 < draft.end) continue;
      const bool right = static_cast<int>(Mix64(past.history) % 100) < right_percent;
      const TokenId next = past.Next(*item.request).id;
      item.draft.push_back(right ? next : (next + 1) % kVocabulary);
    }
  }
  return true;
}

Update ToyExecutor::Expected(Request request) {
  Update total = {.finish = Finish::kLength};
  Past past;
  for (const TokenId id : request.prompt) {
    if (!past.tokens.empty() && request.prompt_logprobs) {
      total.prompt_scores.push_back(past.Score(id));
    }
    past.Add(id);
  }
  for (const TokenId id : request.output) past.Add(id);
  while (std::ssize(request.output) < request.max_tokens && total.finish == Finish::kLength) {
    const TokenId id = total.tokens.emplace_back(past.Next(request)).id;
    request.output.push_back(id);
    past.Add(id);
    if (std::ranges::count(request.stop_ids, id) > 0) total.finish = Finish::kStop;
  }
  return total;
}

}  // namespace sluice::test
