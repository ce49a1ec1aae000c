#include "sluice/model.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "engine/base/field_checks.h"
#include "engine/base/limits.h"
#include "engine/base/random_bits.h"
#include "engine/base/status.h"
#include "engine/device.h"
#include "engine/engine.h"
#include "engine/format_flags.h"
#include "engine/hub/hub.h"
#include "engine/option_bounds.h"
#include "engine/text/detokenizer.h"
#include "engine/text/stop_strings.h"
#include "engine/text/tokenizer.h"

namespace sluice {
namespace {

// Carries a sequence's updates from the engine's thread to the caller's.
class Mailbox : public SequenceObserver {
 public:
  void OnUpdate(const Update& update) override {
    const std::lock_guard lock(mutex_);
    unread_.tokens.insert(unread_.tokens.end(), update.tokens.begin(), update.tokens.end());
    unread_.finish = update.finish;
    unread_.error = update.error;
    arrived_.notify_one();
  }

  // All that has come since the last call, as one update.
  Update Take() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return !unread_.tokens.empty() || unread_.finish != Finish::kNone; });
    return std::exchange(unread_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  Update unread_;
};

absl::StatusOr<Completion> Follow(Mailbox& mailbox, Detokenizer detokenizer, StopMatcher stops,
                                  const Model::TextSink& sink) {
  Completion completion;
  const auto goes_on_after = [&](const std::string& piece) {
    completion.text += piece;
    const bool wanted = piece.empty() || !sink || sink(piece);
    if (!wanted) completion.reason = Completion::Reason::kCancelled;
    return wanted && !stops.stopped();
  };
  Update update;
  while (update.finish == Finish::kNone) {
    update = mailbox.Take();
    RETURN_IF_ERROR(update.error);
    for (const ScoredToken& token : update.tokens) {
      completion.token_ids.push_back(token.id);
      const bool ends_text = update.finish == Finish::kStop && &token == &update.tokens.back();
      if (!ends_text && !goes_on_after(stops.Push(detokenizer.Push(token.id)))) return completion;
    }
  }
  if (goes_on_after(stops.Push(detokenizer.Flush())) && goes_on_after(stops.Flush()) &&
      update.finish == Finish::kLength) {
    completion.reason = Completion::Reason::kLength;
  }
  return completion;
}

class EmbeddedModel final : public Model {
 public:
  EmbeddedModel(LoadedModel model, std::shared_ptr<const Tokenizer> tokenizer)
      : tokenizer_(std::move(tokenizer)), engine_(std::move(model)) {}

  absl::StatusOr<std::vector<int32_t>> Tokenize(std::string_view text) const override {
    return tokenizer_->Encode(text, /*add_special_tokens=*/true);
  }

  absl::StatusOr<Completion> Complete(std::vector<int32_t> prompt, const CompletionOptions& options,
                                      const TextSink& sink) override {
    const int64_t room = std::max<int64_t>(engine_.model().max_model_len - std::ssize(prompt), 1);
    const Request request = {.prompt = std::move(prompt),
                             .sampling = {.repetition_penalty = options.repetition_penalty,
                                          .temperature = options.temperature,
                                          .top_k = options.top_k,
                                          .top_p = options.top_p,
                                          .min_p = options.min_p,
                                          .seed = options.seed ? *options.seed : RandomBits()},
                             .max_tokens = options.max_tokens.value_or(room),
                             .ignore_eos = options.ignore_eos};
    const auto mailbox = std::make_shared<Mailbox>();
    ASSIGN_OR_RETURN(const SequenceId id, engine_.Submit(request, mailbox));
    const absl::Cleanup end = [&] { engine_.End(id, Finish::kAbort); };
    return Follow(*mailbox, {tokenizer_, request.prompt, /*skip_special_tokens=*/true},
                  {options.stop, /*include_stop=*/false}, sink);
  }

 private:
  const std::shared_ptr<const Tokenizer> tokenizer_;
  Engine engine_;
};

absl::StatusOr<EngineOptions> ToEngineOptions(const ModelOptions& options) {
  RETURN_IF_ERROR(CheckRange("tensor_parallel_size", options.tensor_parallel_size, 1, kMostRanks));
  RETURN_IF_ERROR(CheckRange("threads", options.threads, 1, kMaxThreads));
  RETURN_IF_ERROR(
      CheckRange("max_model_len", options.max_model_len, kShortestContext, kMaxPositions));
  RETURN_IF_ERROR(CheckRange("kv_cache_tokens", options.kv_cache_tokens, 1, kMaxPositions));
  using enum ModelOptions::Device;
  EngineOptions engine = {.quantization = options.quantization,
                          .device = options.device == kCpu    ? "cpu"
                                    : options.device == kCuda ? "cuda"
                                                              : "auto",
                          .tensor_parallel_size = options.tensor_parallel_size,
                          .threads = options.threads,
                          .max_model_len = options.max_model_len,
                          .kv_cache_tokens = options.kv_cache_tokens,
                          .deterministic = options.deterministic};
  RETURN_IF_ERROR(CheckQuantizationName(engine));
  RETURN_IF_ERROR(SettleDevice(engine).status());
  return engine;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> Model::Load(const std::string& name,
                                                   const ModelOptions& options) {
  ASSIGN_OR_RETURN(const EngineOptions engine, ToEngineOptions(options));
  ASSIGN_OR_RETURN(const std::filesystem::path path,
                   ResolveModel({.model = name, .revision = options.revision}));
  ASSIGN_OR_RETURN(LoadedModel model, LoadModel(path, engine));
  ASSIGN_OR_RETURN(auto tokenizer, Tokenizer::FromJson(model.info.text.tokenizer_json));
  return std::make_unique<EmbeddedModel>(std::move(model), std::move(tokenizer));
}

}  // namespace sluice
