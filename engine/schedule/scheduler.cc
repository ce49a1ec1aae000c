#include "engine/schedule/scheduler.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "engine/base/check.h"

namespace sluice {
namespace {

// How far down the queue a step looks for prompts that it can finish.
constexpr int kLookahead = 256;

// Whatever the streams lose by it, a prompt may add this many tokens or seconds to a step.
constexpr double kLeastShare = 4;
constexpr double kLeastShareSeconds = 2e-3;

}  // namespace

// A prefill's share of the step being planned.
struct Scheduler::Claim {
  Sequence* sequence = nullptr;
  int tokens = 0;
};

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options),
      pool_(options.blocks),
      price_tracker_(options.prices),
      speculator_(options.speculation, options.token_budget, pool_, price_tracker_.prices()),
      // Every running sequence must be able to decode in every step.
      free_slots_(std::min(options.max_sequences, options.token_budget)) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

Scheduler::~Scheduler() = default;

void Scheduler::Add(SequenceId id, Request request) {
  auto sequence = std::make_unique<Sequence>(Sequence{.id = id, .request = std::move(request)});
  SLUICE_CHECK(BlocksFor(sequence->prompt_tokens() + sequence->request.max_tokens) <= pool_.size());
  waiting_.insert(std::ranges::upper_bound(waiting_, sequence->priority(), {}, &Sequence::priority),
                  sequence.get());
  SLUICE_CHECK(sequences_.emplace(id, std::move(sequence)).second);
}

std::optional<Update> Scheduler::End(SequenceId id, Finish finish) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end() || found->second->ended) return std::nullopt;
  Sequence& sequence = *found->second;
  Update update = {.id = id, .cached_tokens = sequence.cached_tokens.value_or(0), .finish = finish};
  sequence.ended = true;
  RemoveIfRetired(sequence);
  return update;
}

StepPlan Scheduler::Plan() {
  StepPlan plan;
  if (drafts_in_flight_ || WaitsToDraft()) return plan;
  if (MakeRoomForFirst()) PlanPrefills(PlanDecodes(plan), plan);
  if (plan.items.empty()) return plan;
  if (steps_in_flight_++ == 0) PlanDrafts(plan);
  return plan;
}

bool Scheduler::WaitsToDraft() {
  if (!speculator_.enabled() || steps_in_flight_ == 0) return false;
  if (!waiting_.empty() && HasRoom(FitOf(*waiting_.front()))) return false;
  return std::ranges::all_of(running_, &Sequence::streaming) && speculator_.Wants(running_);
}

void Scheduler::PlanDrafts(StepPlan& plan) {
  if (!speculator_.enabled()) return;
  std::vector<Sequence*> streams;
  for (const StepItem& item : plan.items) {
    Sequence& sequence = *sequences_.at(item.id);
    if (item.end - item.begin > 1 || item.samples == 0) return;
    streams.push_back(&sequence);
  }
  speculator_.AddDrafts(streams, plan);
  drafts_in_flight_ =
      std::ranges::any_of(plan.items, [](const StepItem& item) { return item.samples > 1; });
}

bool Scheduler::MakeRoomForFirst() {
  const auto first_ready = std::ranges::find_if(waiting_, &Sequence::Ready);
  if (first_ready == waiting_.end()) return true;
  Sequence& first = **first_ready;
  while (!running_.empty() && running_.back()->priority() > first.priority()) {
    const Fit fit = FitOf(first);
    int64_t blocks_to_gain = 0;
    for (const Sequence* other : running_) {
      if (other->priority() > first.priority()) blocks_to_gain += std::ssize(other->blocks);
    }
    if (HasRoom(fit) || blocks_to_gain < fit.missing_blocks) break;
    if (running_.back()->steps_in_flight > 0) return false;
    Preempt(*running_.back());
  }
  return true;
}

int Scheduler::PlanDecodes(StepPlan& plan) {
  const int64_t preemptions = totals_.preemptions;
  // NOLINTNEXTLINE(modernize-loop-convert): Grow removes sequences, though none before this one.
  for (size_t i = 0; i < running_.size(); ++i) {
    Sequence& sequence = *running_[i];
    if (!CanDecode(sequence)) continue;
    if (Grow(sequence)) {
      AddItem(sequence, 1, plan);
    } else if (sequence.running()) {
      return 0;  // Later sequences sit this step out, so that the next plan can preempt them.
    }
  }
  const bool crowded = totals_.preemptions > preemptions && !plan.items.empty();
  return crowded ? 0 : options_.token_budget - static_cast<int>(plan.items.size());
}

bool Scheduler::CanDecode(const Sequence& sequence) const {
  if (sequence.ended || sequence.spoiled) return false;
  // With no gap, a step in flight samples one of the tokens that are left.
  const bool ahead = options_.plan_ahead && sequence.gap() == 0 && sequence.tokens_left() > 1 &&
                     !sequence.request.constraint;
  return ahead || (sequence.gap() == 1 && sequence.Ready());
}

// By priority. Among equals, those that run come first.
std::vector<Scheduler::Claim> Scheduler::ListClaims() const {
  std::vector<Claim> claims;
  for (Sequence* sequence : running_) {
    if (sequence->ended || sequence->spoiled) continue;
    if (sequence->gap() > 1 && sequence->Ready()) claims.push_back({sequence});
  }
  const size_t most = claims.size() + kLookahead;
  for (size_t i = 0; i < waiting_.size() && claims.size() < most; ++i) {
    if (waiting_[i]->Ready()) claims.push_back({waiting_[i]});
  }
  std::ranges::stable_sort(claims, {},
                           [](const Claim& claim) { return claim.sequence->priority(); });
  return claims;
}

// Each prompt brings a share of its own, so a queue of them is computed in full steps.
int Scheduler::Pace(int budget, std::span<const Claim> claims) const {
  const ModelPrices& prices = price_tracker_.prices().model;
  double decodes = 0;
  for (const Sequence* sequence : running_) {
    if (sequence->streaming()) decodes += prices.OfDecode(sequence->known() - 1);
  }
  if (options_.prefill_slowdown <= 0 || decodes <= 0) return budget;
  const double seconds =
      std::max((options_.prefill_slowdown - 1) * (prices.weights + decodes), kLeastShareSeconds);
  double tokens = 0;
  for (const Claim& claim : claims) {
    // One that waits may start anywhere, after a prefix from the cache.
    const Sequence& sequence = *claim.sequence;
    const int position = sequence.running() ? sequence.planned : sequence.known();
    const double share =
        (seconds - prices.position * prices.Seen(position)) / prices.OfRow(position);
    tokens += std::min<double>(std::max(share, kLeastShare), sequence.gap());
  }
  return static_cast<int>(std::min<double>(tokens, budget));
}

// The first prefill is sure of half the budget. Then come those that can finish in this step, so
// a long prompt does not hold up short ones. What is left goes to the first.
void Scheduler::PlanPrefills(int budget, StepPlan& plan) {
  std::vector<Claim> claims = ListClaims();
  // Gives a claim up to `most` more tokens. False if its sequence must go on waiting for room.
  const auto grant = [&](Claim& claim, int most, bool only_to_finish) {
    Sequence& sequence = *claim.sequence;
    if (!sequence.running()) {
      Fit fit = FitOf(sequence);
      if (!HasRoom(fit)) return false;
      const int to_compute = sequence.gap() - static_cast<int>(fit.cached.size()) * kBlockTokens;
      if (only_to_finish && to_compute > most) return true;
      Admit(sequence, std::move(fit.cached));
    }
    const int wanted = sequence.gap() - claim.tokens;
    const int granted = only_to_finish && wanted > most ? 0 : std::min(wanted, most);
    claim.tokens += granted;
    budget -= granted;
    return true;
  };
  // No sequence is admitted past one that waits for room.
  const auto grant_in_turn = [&](std::span<Claim> turns, bool only_to_finish, bool admitting) {
    for (Claim& claim : turns) {
      if (budget == 0) break;
      if (admitting || claim.sequence->running()) admitting &= grant(claim, budget, only_to_finish);
    }
  };
  if (budget == 0 || claims.empty()) return;
  budget = Pace(budget, claims);
  const bool admitting = grant(claims.front(), (budget + 1) / 2, false);
  grant_in_turn(std::span(claims).subspan(1), /*only_to_finish=*/true, admitting);
  grant_in_turn(claims, /*only_to_finish=*/false, admitting);
  for (const Claim& claim : claims) {
    if (claim.tokens > 0) AddItem(*claim.sequence, claim.tokens, plan);
  }
}

void Scheduler::AddItem(Sequence& sequence, int tokens, StepPlan& plan) {
  const int end = sequence.planned + tokens;
  const int score_end = std::max(sequence.scored, std::min(end, sequence.positions_to_score()));
  plan.items.push_back({.id = sequence.id,
                        .slot = sequence.slot,
                        .request = &sequence.request,
                        .blocks = sequence.blocks,
                        .begin = sequence.planned,
                        .end = end,
                        .score_begin = sequence.scored,
                        .score_end = score_end,
                        .samples = end >= sequence.known() && sequence.tokens_left() > 0 ? 1 : 0,
                        .ahead = end > sequence.known()});
  sequence.planned = end;
  sequence.scored = score_end;
  ++sequence.steps_in_flight;
}

Scheduler::Fit Scheduler::FitOf(Sequence& sequence) const {
  // A position whose logits are still wanted must be computed, whether it is cached or not.
  const bool scoring = sequence.scored < sequence.positions_to_score();
  const bool uses_cache = options_.prefix_cache && !sequence.shuns_cache;
  const int reusable = !uses_cache ? 0 : scoring ? sequence.scored : sequence.known() - 1;
  Fit fit = {.missing_blocks = BlocksFor(sequence.known()) - pool_.available()};
  while (std::ssize(fit.cached) < reusable / kBlockTokens) {
    const std::optional<BlockId> block = pool_.Find(HashOf(sequence, fit.cached.size()));
    if (!block) break;
    fit.cached.push_back(*block);
    if (pool_.IsHeld(*block)) --fit.missing_blocks;
  }
  return fit;
}

void Scheduler::Admit(Sequence& sequence, std::vector<BlockId> cached) {
  for (const BlockId block : cached) pool_.Share(block);
  sequence.planned = static_cast<int>(cached.size()) * kBlockTokens;
  sequence.borrowed = !cached.empty();
  sequence.blocks = std::move(cached);
  // All known tokens get their blocks now, so a prefill never runs out half way.
  while (std::ssize(sequence.blocks) < BlocksFor(sequence.known())) {
    sequence.blocks.push_back(pool_.Allocate().value());
  }
  sequence.slot = free_slots_.back();
  free_slots_.pop_back();
  waiting_.erase(std::ranges::find(waiting_, &sequence));
  running_.insert(std::ranges::upper_bound(running_, sequence.priority(), {}, &Sequence::priority),
                  &sequence);
  if (sequence.cached_tokens) return;
  sequence.cached_tokens = std::min(sequence.planned, sequence.prompt_tokens());
  totals_.cache_queries += sequence.prompt_tokens();
  totals_.cache_hits += *sequence.cached_tokens;
}

bool Scheduler::Grow(Sequence& sequence) {
  if (std::ssize(sequence.blocks) == BlocksFor(sequence.planned + 1)) return true;
  while (pool_.available() == 0) {
    Sequence& last = *running_.back();
    // Nobody is preempted for a sequence that its token in flight may end.
    if (sequence.steps_in_flight > 0 || last.steps_in_flight > 0) return false;
    Preempt(last);
    if (&last == &sequence) return false;
  }
  sequence.blocks.push_back(pool_.Allocate().value());
  return true;
}

void Scheduler::Preempt(Sequence& sequence) {
  ReleaseResources(sequence);
  sequence.planned = 0;
  sequence.spoiled = false;
  waiting_.insert(std::ranges::lower_bound(waiting_, sequence.priority(), {}, &Sequence::priority),
                  &sequence);
  ++totals_.preemptions;
}

void Scheduler::ReleaseResources(Sequence& sequence) {
  // Last block first: it is then evicted first, and what stays cached is a usable prefix.
  for (; !sequence.blocks.empty(); sequence.blocks.pop_back())
    pool_.Release(sequence.blocks.back());
  free_slots_.push_back(std::exchange(sequence.slot, -1));
  std::erase(running_, &sequence);
}

void Scheduler::RemoveIfRetired(Sequence& sequence) {
  if (!sequence.ended || sequence.steps_in_flight > 0) return;
  if (sequence.running()) {
    ReleaseResources(sequence);
  } else {
    waiting_.erase(std::ranges::find(waiting_, &sequence));
  }
  sequences_.erase(SequenceId{sequence.id});
}

std::vector<Update> Scheduler::Commit(const StepPlan& plan, StepResult result) {
  --steps_in_flight_;
  drafts_in_flight_ = false;
  price_tracker_.Observe(plan, result.seconds);
  speculator_.NoteStep();
  std::vector<Update> updates;
  std::span rows(result.rows);
  for (const StepItem& item : plan.items) {
    Sequence& sequence = *sequences_.at(item.id);
    --sequence.steps_in_flight;
    // The token of an item that was ahead never arrives if the sequence ended first.
    int computed = std::min(item.end, sequence.known());
    if (!sequence.ended && !sequence.spoiled) {
      Update update = Apply(item, rows.first(item.rows()), sequence);
      sequence.ended = update.finish != Finish::kNone;
      const int tokens = static_cast<int>(update.tokens.size());
      if (!item.draft.empty()) {
        speculator_.Settle(item, tokens, sequence);
        computed = sequence.planned;
        totals_.draft_tokens += std::ssize(item.draft);
        totals_.accepted_tokens += std::max(tokens - 1, 0);
      }
      if (tokens > 0 || !update.prompt_scores.empty() || sequence.ended) {
        updates.push_back(std::move(update));
      }
    }
    PublishBlocks(sequence, item.begin, computed);
    rows = rows.subspan(item.rows());
    if (sequence.spoiled && !sequence.ended && sequence.steps_in_flight == 0) Preempt(sequence);
    RemoveIfRetired(sequence);
  }
  return updates;
}

// A row of an item with a draft may fail for the draft's sake. Plain decoding then tries it again.
Update Scheduler::Apply(const StepItem& item, std::span<std::optional<ScoredToken>> rows,
                        Sequence& sequence) {
  Request& request = sequence.request;
  if (item.draft.empty() && std::ranges::any_of(rows, [](const auto& row) { return !row; })) {
    return Reject(item, sequence);
  }
  Update update = {.id = item.id, .cached_tokens = *sequence.cached_tokens};
  for (auto& row : rows.first(item.score_end - item.score_begin)) {
    update.prompt_scores.push_back(*std::move(row));
  }
  if (item.end < sequence.known()) return update;
  const auto stopped = [&] {
    return !request.output.empty() &&
           std::ranges::count(request.stop_ids, request.output.back()) > 0;
  };
  const auto samples = rows.last(item.samples);
  for (size_t i = 0; i < samples.size() && samples[i]; ++i) {
    request.output.push_back(samples[i]->id);
    update.tokens.push_back(*std::move(samples[i]));
    if (i == item.draft.size() || request.output.back() != item.draft[i] || stopped()) break;
  }
  if (stopped() && (item.samples == 0 || !update.tokens.empty())) {
    update.finish = Finish::kStop;
  } else if (sequence.tokens_left() <= 0) {
    update.finish = Finish::kLength;
  }
  return update;
}

Update Scheduler::Reject(const StepItem& item, Sequence& sequence) {
  Update failure = {
      .id = item.id, .cached_tokens = *sequence.cached_tokens, .finish = Finish::kError};
  if (sequence.request.constraint) failure.error = sequence.request.constraint->status();
  if (!failure.error.ok()) return failure;

  sequence.spoiled = true;
  for (const BlockId block : sequence.blocks) pool_.Withdraw(block);
  if (sequence.borrowed) {
    sequence.shuns_cache = true;
    sequence.scored = item.score_begin;
    return {};
  }
  failure.error = absl::DataLossError(
      "no token can be chosen: the model's logits are not finite, as with damaged weights or an "
      "overflow in float16, or min_tokens bans them all.");
  return failure;
}

void Scheduler::PublishBlocks(Sequence& sequence, int begin, int end) {
  if (!options_.prefix_cache || sequence.spoiled) return;
  for (int block = begin / kBlockTokens; block < end / kBlockTokens; ++block) {
    pool_.Publish(sequence.blocks[block], HashOf(sequence, block));
  }
}

const BlockHash& Scheduler::HashOf(Sequence& sequence, int block) const {
  std::vector<BlockHash>& hashes = sequence.hashes;
  while (std::ssize(hashes) <= block) {
    std::array<TokenId, kBlockTokens> tokens = {};
    int position = static_cast<int>(hashes.size()) * kBlockTokens;
    for (TokenId& token : tokens) token = TokenAt(sequence.request, position++);
    const BlockHash previous =
        hashes.empty() ? RootHash(options_.weights, sequence.request.cache_salt) : hashes.back();
    hashes.push_back(ChainHash(previous, tokens));
  }
  return hashes[block];
}

SchedulerStats Scheduler::stats() const {
  SchedulerStats stats = totals_;
  stats.waiting = static_cast<int>(waiting_.size());
  stats.blocks_held = pool_.size() - pool_.available();
  for (const auto& [id, sequence] : sequences_) {
    if (sequence->ended) continue;
    if (sequence->running()) ++stats.running;
    stats.queued_tokens += std::max(sequence->gap(), 0);
  }
  return stats;
}

}  // namespace sluice
