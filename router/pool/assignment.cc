#include "router/pool/assignment.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "router/pool/replica.h"

namespace sluice {
namespace {

template <typename... Parts>
absl::Status BadReply(const Parts&... parts) {
  return absl::InternalError(Message("it sent ", parts..., "."));
}

absl::Status CheckScore(TokenId id, float logprob, int vocab_size) {
  if (id < 0 || id >= vocab_size) return BadReply("token id ", id, ", which the model lacks");
  // Rounding can leave one a little above 0.
  return logprob > 1 ? BadReply("a log-probability of ", logprob) : absl::OkStatus();
}

absl::Status CheckScores(const std::vector<ScoredToken>& tokens, int vocab_size) {
  for (const auto& [id, logprob, top] : tokens) {
    RETURN_IF_ERROR(CheckScore(id, logprob, vocab_size));
    if (std::ssize(top) > kMaxTopLogprobs) return BadReply(top.size(), " alternatives to a token");
    for (const TokenLogprob& other : top) {
      RETURN_IF_ERROR(CheckScore(other.id, other.logprob, vocab_size));
    }
  }
  return absl::OkStatus();
}

}  // namespace

Assignment::Assignment(std::shared_ptr<Replica> replica, const SequenceSpec& spec,
                       std::span<const PrefixHash> hashes, bool confirm,
                       AssignmentListener& listener)
    : replica_(std::move(replica)),
      spec_(spec),
      listener_(listener),
      vocab_size_(replica_->model()->vocab_size),
      tokens_left_(spec.max_tokens - std::ssize(spec.output_ids)),
      scores_left_(spec.prompt_logprobs ? std::ssize(spec.prompt_ids) - 1 : 0) {
  prefill_.tokens = std::ssize(spec.prompt_ids) + std::ssize(spec.output_ids);
  prefill_.uncached_tokens = prefill_.tokens - replica_->CachedTokens(spec, hashes);
  place_ = replica_->assignments_.insert(replica_->assignments_.end(), this);
  replica_->load_.Sent(prefill_);
  replica_->index_.Add(hashes);
  if (confirm || replica_->in_doubt()) {
    awaited_probe_ = replica_->ProbeSoon();
  } else {
    Send();
  }
}

Assignment::~Assignment() { Release(); }

void Assignment::Finish(std::span<const PrefixHash> hashes_with_output) {
  stream_->Stop();
  replica_->index_.Add(hashes_with_output);
  replica_->OnSequenceSuccess();
  Release();
}

void Assignment::OnUpdate(SequenceUpdate update) {
  replica_->OnSignOfLife();
  if (const absl::Status fault = Check(update); !fault.ok()) return OnFailure(fault);
  update.cached_tokens = std::min<int64_t>(update.cached_tokens, std::ssize(spec_.prompt_ids));
  if (!update.tokens.empty()) EndPrefill();
  handed_over_ = update.handed_over;
  listener_.OnUpdate(std::move(update));
}

void Assignment::OnFailure(const absl::Status& status) { Interrupt(Classify(status)); }

// Nothing of an update that breaks worker.proto's rules may reach the client.
absl::Status Assignment::Check(const SequenceUpdate& update) {
  tokens_left_ -= std::ssize(update.tokens);
  scores_left_ -= std::ssize(update.prompt_scores);
  if (tokens_left_ < 0) return BadReply("more tokens than max_tokens, ", spec_.max_tokens);
  const bool past_prompt = !update.tokens.empty() || update.finish != FinishReason::kNone;
  if (scores_left_ < 0 || (past_prompt && scores_left_ > 0)) {
    return BadReply(scores_left_ < 0 ? "too many" : "too few", " of the prompt's scores");
  }
  RETURN_IF_ERROR(CheckScores(update.prompt_scores, vocab_size_));
  return CheckScores(update.tokens, vocab_size_);
}

// Also tells the replica what the failure says about it.
Setback Assignment::Classify(const absl::Status& status) {
  using Kind = Setback::Kind;
  if (absl::IsInvalidArgument(status) || (absl::IsDeadlineExceeded(status) && spec_.deadline)) {
    return {Kind::kFinal, status};
  }
  if (absl::IsResourceExhausted(status)) return {Kind::kFull, status};
  if (handed_over_ || absl::IsFailedPrecondition(status)) {
    replica_->Doubt();
    return {Kind::kDeclined, status};
  }
  // gRPC reports some broken connections as Unknown.
  if (absl::IsUnavailable(status) || absl::IsUnknown(status)) {
    // One broken connection is one failure, however many sequences it carried.
    if (!replica_->in_doubt()) replica_->OnSequenceFailure();
    return {Kind::kLost, status, replica_->Doubt()};
  }
  if (absl::IsDataLoss(status)) {  // Its logits are not finite.
    return {
        .kind = Kind::kFailed, .status = absl::InternalError(status.message()), .unproven = true};
  }
  replica_->OnSequenceFailure();
  return {Kind::kFailed, status};
}

void Assignment::Send() {
  ++replica_->sequences_sent_;
  stream_ = replica_->client().Generate(spec_, *this);
}

void Assignment::Interrupt(const Setback& setback) {
  Release();
  listener_.OnSetback(setback);
}

void Assignment::EndPrefill() {
  if (std::exchange(prefilling_, false)) replica_->load_.Prefilled(prefill_);
}

void Assignment::Release() {
  if (!place_) return;
  replica_->assignments_.erase(*std::exchange(place_, std::nullopt));
  EndPrefill();
  replica_->load_.Ended();
  stream_.reset();
}

}  // namespace sluice
