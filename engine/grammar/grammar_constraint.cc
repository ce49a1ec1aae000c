#include "engine/grammar/grammar_constraint.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include "engine/base/status.h"
#include "engine/grammar/time_limit.h"
#include "engine/schedule/request.h"

namespace sluice {
namespace {

// After one mask that takes longer, a sequence's masks are made off the engine's thread.
constexpr std::chrono::milliseconds kQuickMask{2};

// The rules of every other kind are ours, and shaped for quick masks.
bool HasGbnf(const Grammar& grammar) {
  return grammar.kind == Grammar::Kind::kGbnf || std::ranges::any_of(grammar.parts, HasGbnf);
}

class GrammarConstraint : public Constraint,
                          public std::enable_shared_from_this<GrammarConstraint> {
 public:
  GrammarConstraint(GrammarCompiler& compiler, Grammar grammar, bool drops_first_space)
      : compiler_(compiler),
        drops_first_space_(drops_first_space),
        quick_(!HasGbnf(grammar)),
        job_(compiler.Compile(std::move(grammar))) {}

  void Attach(std::function<void()> wake) override { wake_ = std::move(wake); }

  bool Prepare(const Request& request) override {
    if (away_) return false;
    if (!status_.ok() || IsCurrent(request) || (matcher_ && quick_)) return true;
    away_ = true;
    const std::span<const TokenId> news = NewTokens(request);
    compiler_.WhenDone(*job_,
                       [weak = weak_from_this(), tokens = std::vector(news.begin(), news.end())](
                           const GrammarCompiler::Result& grammar) {
                         if (const auto self = weak.lock()) self->CatchUpAway(grammar, tokens);
                       });
    return false;
  }

  std::span<const uint32_t> Mask(const Request& request) override {
    if (status_.ok() && !IsCurrent(request)) status_ = CatchUp(NewTokens(request));
    if (status_.ok()) status_ = SettleStopIds(request, request.output.size(), may_end_, mask_);
    if (!status_.ok()) mask_.assign(compiler_.mask_words(), 0);
    return mask_;
  }

  bool LooksAhead() const override { return !away_ && quick_ && status_.ok(); }

  std::span<const uint32_t> MaskAfter(const Request& request,
                                      std::span<const TokenId> draft) override {
    if (status_.ok() && !IsCurrent(request)) status_ = CatchUp(NewTokens(request));
    if (!LooksAhead()) return {};
    size_t followed = 0;
    while (followed < draft.size() && matcher_->Accept(draft[followed]).ok()) ++followed;
    absl::StatusOr<bool> may_end = absl::CancelledError();
    if (followed == draft.size()) may_end = TimedFill(draft_mask_);
    matcher_->Undo(static_cast<int>(followed));
    if (!may_end.ok() ||
        !SettleStopIds(request, request.output.size() + followed, *may_end, draft_mask_).ok()) {
      return {};
    }
    return draft_mask_;
  }

  absl::Status status() const override { return WithContext(status_, "grammar"); }

 private:
  bool IsCurrent(const Request& request) const {
    return matcher_ && accepted_ == request.output.size();
  }
  std::span<const TokenId> NewTokens(const Request& request) const {
    return std::span(request.output).subspan(accepted_);
  }

  void CatchUpAway(const GrammarCompiler::Result& grammar, std::span<const TokenId> tokens) {
    if (grammar.ok() && !matcher_) matcher_.emplace(**grammar, drops_first_space_);
    status_ = grammar.ok() ? CatchUp(tokens) : grammar.status();
    away_ = false;
    wake_();
  }

  absl::Status CatchUp(std::span<const TokenId> tokens) {
    accepted_ += tokens.size();
    for (; tokens.size() > 1; tokens = tokens.subspan(1)) {
      RETURN_IF_ERROR(InTime([&] { return matcher_->Accept(tokens[0]); }));
    }
    return InTime([&]() -> absl::Status {
      if (!tokens.empty()) RETURN_IF_ERROR(matcher_->Accept(tokens[0]));
      ASSIGN_OR_RETURN(may_end_, matcher_->FillMask(mask_));
      return absl::OkStatus();
    });
  }

  // Not for drafts, since the matcher is of no use once the time is up.
  template <typename Work>
  absl::Status InTime(Work work) {
    const std::chrono::milliseconds longest = compiler_.limits().mask_time;
    TimeLimit limit(longest);
    absl::Status status = work();
    const std::chrono::nanoseconds took = limit.spent();
    quick_ &= took < kQuickMask;
    if (took <= longest) return status;
    return InvalidArgument("finding the tokens that may come next takes over ",
                           longest.count() / 1e3, " s. Make it less ambiguous.");
  }

  absl::StatusOr<bool> TimedFill(std::vector<uint32_t>& mask) {
    const std::chrono::nanoseconds start = ThreadTime();
    absl::StatusOr<bool> may_end = matcher_->FillMask(mask);
    quick_ &= ThreadTime() - start < kQuickMask;
    return may_end;
  }

  static absl::Status SettleStopIds(const Request& request, size_t generated, bool may_end,
                                    std::vector<uint32_t>& mask) {
    const auto set_stop_ids = [&](bool allowed) {
      for (const TokenId id : request.stop_ids) {
        if (id / 32 >= std::ssize(mask)) continue;
        mask[id / 32] = (mask[id / 32] & ~(1U << (id % 32))) | uint32_t{allowed} << (id % 32);
      }
    };
    const auto any_allowed = [&] { return std::ranges::any_of(mask, std::identity()); };
    set_stop_ids(false);
    if (may_end && (std::cmp_greater_equal(generated, request.min_tokens) || !any_allowed())) {
      set_stop_ids(true);
    }
    if (any_allowed()) return absl::OkStatus();
    return InvalidArgument(
        may_end ? "the answer is complete, but the model has no token to end it with."
                : "what must come next is in no token, or only in stop_token_ids.");
  }

  GrammarCompiler& compiler_;
  const bool drops_first_space_;
  std::function<void()> wake_;

  // While this is set, the rest belongs to one of the compiler's threads.
  std::atomic<bool> away_ = false;
  bool quick_;
  const std::shared_ptr<GrammarCompiler::Job> job_;
  std::optional<Matcher> matcher_;
  size_t accepted_ = 0;  // Output tokens, after which mask_ and may_end_ hold.
  std::vector<uint32_t> mask_;
  bool may_end_ = false;
  std::vector<uint32_t> draft_mask_;
  absl::Status status_;
};

}  // namespace

std::shared_ptr<Constraint> NewGrammarConstraint(GrammarCompiler& compiler, Grammar grammar,
                                                 bool drops_first_space) {
  return std::make_shared<GrammarConstraint>(compiler, std::move(grammar), drops_first_space);
}

}  // namespace sluice
