#include "router/llama_cpp/completion_reply.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_split.h"
#include "engine/text/utf8.h"
#include "router/llama_cpp/prompts.h"
#include "router/openai/errors.h"
#include "router/openai/json_writer.h"

namespace sluice::llama_cpp {
namespace {

constexpr int kNoSlot = -1;

double Ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

Json TokenJson(TokenId id, std::string_view bytes, float logprob) {
  const std::vector<unsigned char> numbers(bytes.begin(), bytes.end());
  bytes.remove_suffix(UnfinishedUtf8Suffix(bytes));
  return {{"id", id}, {"token", bytes}, {"bytes", numbers}, {"logprob", logprob}};
}

void AddProbabilities(const Choice& choice, const Tokenizer& tokenizer, Json& result) {
  for (const ChoiceToken& token : choice.logprobs) {
    Json entry = TokenJson(token.score.id, token.Bytes(tokenizer), token.score.logprob);
    Json& alternatives = entry["top_logprobs"] = Json::array();
    for (const auto& [id, logprob] : token.score.top) {
      const bool silent = tokenizer.IsSpecial(id);
      alternatives.push_back(TokenJson(id, silent ? "" : tokenizer.TokenBytes(id), logprob));
    }
    result["completion_probabilities"].push_back(std::move(entry));
  }
}

const char* StopType(const Choice& choice) {
  if (choice.finish == FinishReason::kLength) return "limit";
  return choice.summary.stop_string.empty() ? "eos" : "word";
}

// The first token comes from the prefill, so the rates of decoding leave it out.
Json TimingsJson(const ChoiceSummary& summary, int prompt_tokens, int predicted) {
  const int computed = prompt_tokens - summary.cached_tokens;
  const int decoded = std::max(predicted - 1, 0);
  return {{"cache_n", summary.cached_tokens},
          {"prompt_n", computed},
          {"prompt_ms", 1e3 * summary.prefill_seconds},
          {"prompt_per_token_ms", Ratio(1e3 * summary.prefill_seconds, computed)},
          {"prompt_per_second", Ratio(computed, summary.prefill_seconds)},
          {"predicted_n", predicted},
          {"predicted_ms", 1e3 * summary.decode_seconds},
          {"predicted_per_token_ms", Ratio(1e3 * summary.decode_seconds, decoded)},
          {"predicted_per_second", Ratio(decoded, summary.decode_seconds)}};
}

// "a/b" names the member b of the member a. Names of nothing are passed over.
Json Selected(const Json& result, const std::vector<std::string>& paths) {
  Json selected = Json::object();
  for (const std::string& path : paths) {
    const Json* value = &result;
    for (const absl::string_view key : absl::StrSplit(path, '/')) {
      if (value != nullptr) value = FindMember(*value, {key.data(), key.size()});
    }
    if (value != nullptr) selected[path] = *value;
  }
  return selected;
}

}  // namespace

void CompletionSink::Progress::Add(const Choice& part) {
  tokens += static_cast<int>(part.token_ids.size());
  has_new_line |= part.text.find('\n') != std::string::npos ||
                  part.summary.stop_string.find('\n') != std::string::npos;
}

CompletionSink::CompletionSink(std::shared_ptr<HttpResponder> responder)
    : responder_(std::move(responder)), events_(responder_) {}

void CompletionSink::OnStreamPart(const ReplyHeader& header, const Choice& part) {
  const ValidRequest& request = *header.request;
  streamed_.resize(request.choice_count());
  Progress& progress = streamed_[part.index];
  progress.Add(part);
  if (!part.text.empty() || !part.token_ids.empty()) {
    Json event = {{"index", part.index},
                  {"content", part.text},
                  {"tokens", part.token_ids},
                  {"stop", false},
                  {"id_slot", kNoSlot},
                  {"tokens_predicted", progress.tokens},
                  {"tokens_evaluated", request.PromptOf(part.index).ids.size()}};
    AddProbabilities(part, request.tokenizer(), event);
    events_.Send(EscapeLineBreaks(DumpJson(event)));
  }
  if (part.finish == FinishReason::kNone) return;
  const Choice end = {.index = part.index, .finish = part.finish, .summary = part.summary};
  events_.Send(EscapeLineBreaks(DumpJson(Result(header, end, progress))));
}

void CompletionSink::OnStreamEnd(const ReplyHeader& /*header*/, const Usage& /*usage*/) {
  events_.End();
}

void CompletionSink::OnReply(const ReplyHeader& header, const std::vector<Choice>& choices,
                             const Usage& /*usage*/) {
  std::string results;
  for (const Choice& choice : choices) {
    Progress progress;
    progress.Add(choice);
    results.append(results.empty() ? "" : ",").append(DumpJson(Result(header, choice, progress)));
  }
  if (choices.size() > 1) results.insert(0, "[").append("]");
  responder_->Send(JsonResponse(200, std::move(results)));
}

void CompletionSink::OnError(const absl::Status& status) {
  if (!events_.started()) return responder_->Send(ErrorResponse(status));
  events_.Send(ErrorResponse(status).body);
  events_.End();
}

Json CompletionSink::Result(const ReplyHeader& header, const Choice& choice,
                            const Progress& progress) const {
  const ValidRequest& request = *header.request;
  const std::vector<TokenId>& prompt = request.PromptOf(choice.index).ids;
  const int prompt_tokens = static_cast<int>(prompt.size());
  const bool context_full = prompt_tokens + progress.tokens >= request.model->max_model_len;
  Json result = {{"index", choice.index},
                 {"content", choice.text},
                 {"tokens", settings_.return_tokens ? Json(choice.token_ids) : Json::array()},
                 {"id_slot", kNoSlot},
                 {"stop", true},
                 {"model", header.model()},
                 {"tokens_predicted", progress.tokens},
                 {"tokens_evaluated", prompt_tokens},
                 {"generation_settings", SettingsJson(settings_)},
                 {"prompt", JoinTokens(prompt, request.tokenizer())},
                 {"has_new_line", progress.has_new_line},
                 {"truncated", context_full && choice.finish == FinishReason::kLength},
                 {"stop_type", StopType(choice)},
                 {"stopping_word", choice.summary.stop_string},
                 {"tokens_cached", choice.summary.cached_tokens},
                 {"timings", TimingsJson(choice.summary, prompt_tokens, progress.tokens)}};
  AddProbabilities(choice, request.tokenizer(), result);
  return settings_.response_fields.empty() ? result : Selected(result, settings_.response_fields);
}

}  // namespace sluice::llama_cpp
