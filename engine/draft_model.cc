#include "engine/draft_model.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/escaping.h"
#include "engine/base/status.h"
#include "engine/base/usage_error.h"
#include "engine/text/tokenizer.h"

namespace sluice {
namespace {

// A family pads its sizes' vocabularies differently, and a GGUF file lists the padding as tokens.
constexpr int kMostPadding = 512;

constexpr char kRemedy[] =
    ". A draft model needs the model's tokenizer: take a smaller one of the same family.";

std::string Quoted(const Tokenizer& tokenizer, TokenId id) {
  return Message("\"", absl::CEscape(std::string(tokenizer.TokenBytes(id))), "\"");
}

}  // namespace

absl::Status CheckSpeculationFlags(const EngineOptions& options) {
  const bool has_model = !options.speculative_model.empty();
  if (options.speculative_method == "draft_model" && !has_model) {
    return UsageError("--speculative-method is draft_model, but no --speculative-model is given.");
  }
  if (options.speculative_method == "ngram" && has_model) {
    return UsageError(
        "--speculative-method is ngram, which uses no --speculative-model. Drop one.");
  }
  return absl::OkStatus();
}

bool UsesDraftModel(const EngineOptions& options) {
  return SpeculationOf(options, false).method == SpeculationMethod::kDraftModel;
}

SpeculationOptions SpeculationOf(const EngineOptions& options, bool lookup_by_default) {
  const std::string& name = options.speculative_method;
  if (name == "none" || options.num_speculative_tokens == 0) return {};
  // Made-up weights repeat themselves, which would flatter the benchmarks that they are for.
  const bool looks_up = name == "ngram" || (lookup_by_default && options.load_format != "dummy");
  using enum SpeculationMethod;
  return {.method = !options.speculative_model.empty() ? kDraftModel
                    : looks_up                         ? kLookup
                                                       : kNone,
          .most_tokens = options.num_speculative_tokens,
          .backs_off = !options.no_speculative_backoff};
}

EngineOptions DraftOptions(EngineOptions options, bool on_gpu) {
  if (options.load_format != "dummy") options.load_format = "auto";
  options.quantization.clear();
  options.llm_int8_threshold.reset();
  options.device = on_gpu ? "cuda" : "cpu";
  options.tensor_parallel_size = 1;
  options.ranks_share_gpu = false;
  options.n_gpu_layers = -1;
  return options;
}

absl::Status CheckVocabularySizes(int model, int draft) {
  if (std::abs(model - draft) <= kMostPadding) return absl::OkStatus();
  return InvalidArgument("its vocabulary has ", draft, " tokens, and the model's ", model, kRemedy);
}

absl::Status CheckSameVocabulary(const TextFiles& model, const TextFiles& draft) {
  if (model.tokenizer_json == draft.tokenizer_json) return absl::OkStatus();
  RETURN_IF_ERROR(CheckVocabularySizes(model.tokenizer_size, draft.tokenizer_size));
  ASSIGN_OR_RETURN(const auto ours, Tokenizer::FromJson(model.tokenizer_json));
  ASSIGN_OR_RETURN(const auto theirs, Tokenizer::FromJson(draft.tokenizer_json));
  for (TokenId id = 0; id < std::min(ours->size(), theirs->size()); ++id) {
    if (ours->TokenBytes(id) == theirs->TokenBytes(id)) continue;
    if (ours->IsSpecial(id) && theirs->IsSpecial(id)) continue;
    return InvalidArgument("token ", id, " is ", Quoted(*theirs, id), " in its vocabulary, and ",
                           Quoted(*ours, id), " in the model's", kRemedy);
  }
  return absl::OkStatus();
}

absl::Status AboutDraftModel(const absl::Status& status) {
  return WithContext(status, "--speculative-model");
}

}  // namespace sluice
