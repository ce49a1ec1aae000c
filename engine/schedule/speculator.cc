#include "engine/schedule/speculator.h"

#include <algorithm>
#include <functional>

namespace sluice {
namespace {

constexpr double kLeastGain = 1.05;  // Prices and chances are estimates.
constexpr double kLeastChance = 0.1;

constexpr double kExpectedOfDraftModel = 0.7;
constexpr double kSequenceMemory = 64;  // In tokens.
constexpr double kOverallMemory = 128;  // In steps.
constexpr int kHorizon = 256;           // The tokens that a sequence is expected to go on for.

// One more token of a stream's draft.
struct Offer {
  double chance = 0;  // That it and all before it are right.
  int stream = 0;
  int depth = 0;
};

// How many of the offers, which are likeliest first, give the most tokens in a second.
size_t BestCount(std::span<const Offer> offers, Speculator::Streams streams, double plain_seconds,
                 const Prices& prices) {
  auto tokens = static_cast<double>(streams.size());
  double seconds = plain_seconds + prices.interruption;
  double best_rate = kLeastGain * tokens / plain_seconds;
  size_t best = 0;
  int rounds = 0;
  for (size_t i = 0; i < offers.size(); ++i) {
    const int position = streams[offers[i].stream]->known();
    tokens += offers[i].chance;
    seconds += prices.model.OfSampledRow(position) + prices.draft.OfDecode(position);
    for (; rounds <= offers[i].depth; ++rounds) seconds += prices.draft.weights;
    if (tokens / seconds <= best_rate) continue;
    best_rate = tokens / seconds;
    best = i + 1;
  }
  return best;
}

}  // namespace

bool Speculator::Wants(Streams streams) {
  return pool_.available() > 0 && std::ranges::any_of(ChooseLengths(streams), std::identity());
}

std::vector<int> Speculator::ChooseLengths(Streams streams) {
  const int count = static_cast<int>(streams.size());
  std::vector<int> lengths(count);
  double plain_seconds = prices_.model.weights;
  for (const ScheduledSequence* sequence : streams) {
    plain_seconds += prices_.model.OfDecode(sequence->known() - 1);
  }
  if (options_.backs_off && plain_seconds <= 0) return lengths;

  std::vector<Offer> offers;
  for (int stream = 0; stream < count; ++stream) {
    ScheduledSequence& sequence = *streams[stream];
    if (!MayDraft(sequence) || !RepaysCatchingUp(sequence, plain_seconds / count, count)) continue;
    const int most = std::min(options_.most_tokens, sequence.tokens_left() - 1);
    double chance = 1;
    for (int depth = 0; depth < most; ++depth) {
      chance *= Chance(sequence, depth);
      if (chance <= (options_.backs_off ? kLeastChance : 0)) break;
      offers.push_back({chance, stream, depth});
    }
  }
  std::ranges::stable_sort(offers, std::greater(), &Offer::chance);
  offers.resize(std::min<size_t>(offers.size(), token_budget_ - count));
  if (options_.backs_off) offers.resize(BestCount(offers, streams, plain_seconds, prices_));
  for (const Offer& offer : offers) ++lengths[offer.stream];
  return lengths;
}

bool Speculator::MayDraft(ScheduledSequence& sequence) {
  const Request& request = sequence.request;
  if (!sequence.streaming() || (request.constraint && !request.constraint->LooksAhead())) {
    return false;
  }
  if (!has_model()) {
    sequence.lookup.Follow(request);
    return sequence.takes_drafts;
  }
  // The two vocabularies may be padded to different sizes.
  const auto vet = [&](TokenId id) { sequence.takes_drafts &= id < options_.draft_vocab_size; };
  if (sequence.vetted == 0) {
    std::ranges::for_each(request.stop_ids, vet);
    for (const auto& [id, bias] : request.sampling.logit_bias) vet(id);
  }
  for (; sequence.vetted < sequence.known(); ++sequence.vetted) {
    vet(TokenAt(request, sequence.vetted));
    sequence.draft_model_rate.Fade(kSequenceMemory);
  }
  return sequence.takes_drafts;
}

double Speculator::Chance(const ScheduledSequence& sequence, int depth) const {
  if (!has_model()) return sequence.lookup.Chance(depth);
  return sequence.draft_model_rate.Chance(draft_model_rate_.Chance(kExpectedOfDraftModel));
}

bool Speculator::RepaysCatchingUp(const ScheduledSequence& sequence, double seconds_per_token,
                                  int streams) const {
  if (!has_model() || !options_.backs_off) return true;
  const int position = sequence.known() - 1;
  const double saved = Chance(sequence, 0) * seconds_per_token -
                       prices_.model.OfSampledRow(position) - prices_.draft.OfDecode(position) -
                       prices_.draft.weights / streams;
  // With drafts of one token, at least every second token has one.
  const double drafts = std::min(sequence.tokens_left(), kHorizon) / 2.0;
  return saved * drafts > (position - Drafted(sequence)) * prices_.draft.OfRow(position);
}

// As many as take about a step's time, so that no stream stalls for another's prompt.
int Speculator::CatchUpRows(int streams) const {
  const double most = token_budget_ - streams;
  if (!options_.backs_off || prices_.draft.row <= 0) return static_cast<int>(most);
  return static_cast<int>(std::min(most, streams + prices_.model.weights / prices_.draft.row));
}

void Speculator::AddDrafts(Streams streams, StepPlan& plan) {
  const std::vector<int> lengths = ChooseLengths(streams);
  int spare_rows = CatchUpRows(static_cast<int>(streams.size()));
  for (size_t i = 0; i < streams.size(); ++i) {
    if (lengths[i] == 0) continue;
    ScheduledSequence& sequence = *streams[i];
    StepItem& item = plan.items[i];
    const int begin = has_model() ? Drafted(sequence) : item.begin;
    const int catch_up = std::min(item.begin - begin, spare_rows);
    spare_rows -= catch_up;
    const int tokens = begin + catch_up == item.begin ? Reserve(lengths[i], sequence) : 0;
    item.blocks = sequence.blocks;
    item.end += tokens;
    item.samples += tokens;
    if (!has_model()) {
      item.draft = sequence.lookup.Guess(tokens);
    } else if (const int end = begin + catch_up + (tokens > 0 ? 1 : 0); end > begin) {
      plan.drafts.push_back({i, begin, end, tokens});
      MarkDrafted(sequence, begin, end);  // So that no later item computes a shared block too.
    }
  }
}

int Speculator::Reserve(int tokens, ScheduledSequence& sequence) {
  std::vector<BlockId>& blocks = sequence.blocks;
  while (std::ssize(blocks) < BlocksFor(sequence.known() + tokens) && pool_.available() > 0) {
    blocks.push_back(pool_.Allocate().value());
  }
  return std::min(tokens, static_cast<int>(blocks.size()) * kBlockTokens - sequence.known());
}

void Speculator::Settle(const StepItem& item, int tokens, ScheduledSequence& sequence) {
  const int drafted = static_cast<int>(item.draft.size());
  sequence.planned = item.begin + tokens;
  if (tokens == 0) sequence.takes_drafts = false;
  if (has_model() && tokens > 0) {
    MarkDrafted(sequence, item.begin, item.begin + std::min(tokens, drafted));
    for (HitRate* rate : {&sequence.draft_model_rate, &draft_model_rate_}) {
      rate->Note(tokens - 1, tokens <= drafted ? 1 : 0);
    }
  }
  std::vector<BlockId>& blocks = sequence.blocks;
  for (; std::ssize(blocks) > BlocksFor(sequence.known()); blocks.pop_back()) {
    pool_.Release(blocks.back());
  }
}

void Speculator::NoteStep() { draft_model_rate_.Fade(kOverallMemory); }

int Speculator::Drafted(const ScheduledSequence& sequence) const {
  int positions = 0;
  for (const BlockId block : sequence.blocks) {
    positions += pool_.drafted(block);
    if (pool_.drafted(block) < kBlockTokens) break;
  }
  return std::min(positions, sequence.known() - 1);
}

void Speculator::MarkDrafted(const ScheduledSequence& sequence, int begin, int end) {
  for (int block = begin / kBlockTokens; block < BlocksFor(end); ++block) {
    pool_.NoteDrafted(sequence.blocks[block], std::min(end - block * kBlockTokens, kBlockTokens));
  }
}

}  // namespace sluice
