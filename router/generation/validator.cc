#include "router/generation/validator.h"

#include <algorithm>
#include <utility>

#include "engine/base/field_checks.h"
#include "engine/base/limits.h"
#include "engine/base/random_bits.h"
#include "engine/base/status.h"
#include "router/generation/conversation.h"
#include "router/generation/request_limits.h"
#include "router/tools/call_id.h"

namespace sluice {
namespace {

using Ids = std::vector<TokenId>;

absl::Status CheckOptions(const GenerationRequest& request, const ServedModel& model) {
  RETURN_IF_ERROR(CheckSizes(request));
  RETURN_IF_ERROR(CheckIds("stop_token_ids", request.stop_token_ids, model.vocab_size));
  RETURN_IF_ERROR(CheckRange("logprobs", request.logprobs, 0, kMaxTopLogprobs));
  RETURN_IF_ERROR(CheckRange("min_tokens", request.min_tokens, 0, model.max_model_len));
  if (std::holds_alternative<ChatInput>(request.prompt.input) &&
      request.max_tokens.value_or(1) < 1) {
    return InvalidArgument("max_tokens must be 1 or more, but is ", *request.max_tokens,
                           ". Leave it out for no limit.");
  }
  return absl::OkStatus();
}

absl::StatusOr<SamplingParams> ResolveSampling(const GenerationRequest& request,
                                               const ServedModel& model) {
  SamplingParams params = model.default_sampling;
  params.logit_bias = request.logit_bias;
  params.repetition_penalty = request.repetition_penalty.value_or(params.repetition_penalty);
  params.frequency_penalty = request.frequency_penalty.value_or(params.frequency_penalty);
  params.presence_penalty = request.presence_penalty.value_or(params.presence_penalty);
  params.temperature = request.temperature.value_or(params.temperature);
  params.top_k = request.top_k.value_or(params.top_k);
  if (params.top_k == -1) params.top_k = 0;
  params.top_p = request.top_p.value_or(params.top_p);
  params.min_p = request.min_p.value_or(params.min_p);
  RETURN_IF_ERROR(ValidateSamplingParams(params, model.vocab_size));
  return params;
}

absl::StatusOr<int> ResolveMaxTokens(const GenerationRequest& request, const ServedModel& model,
                                     int64_t prompt_tokens) {
  const int asked = request.max_tokens.value_or(1);
  const int needed = request.clamp_max_tokens ? std::min(asked, 1) : asked;
  RETURN_IF_ERROR(ValidateLength(prompt_tokens, needed, model.max_model_len));
  const int room = model.max_model_len - static_cast<int>(prompt_tokens);
  const int wanted = std::max(model.default_max_tokens.value_or(room), request.min_tokens);
  const int max_tokens = std::min(request.max_tokens.value_or(wanted), room);
  if (request.min_tokens <= max_tokens) return max_tokens;
  return InvalidArgument("min_tokens is ", request.min_tokens, ", but ",
                         request.max_tokens ? "max_tokens is " : "the context has room for ",
                         max_tokens, ".");
}

void AddEchoTexts(const std::vector<Prompt>& given, ValidRequest& valid) {
  for (size_t i = 0; i < given.size(); ++i) {
    ValidPrompt& prompt = valid.prompts[i];
    const auto* text = std::get_if<std::string>(&given[i]);
    prompt.echo_text = text != nullptr
                           ? *text
                           : valid.tokenizer().Decode(prompt.ids, /*skip_special_tokens=*/false);
  }
}

// A prompt that is too long is counted this far, so that the refusal can usually say its length.
size_t MostCountedTokens(const ServedModel& model) { return model.max_model_len + size_t{65'536}; }

absl::StatusOr<Ids> RefusingUncounted(absl::StatusOr<Ids> ids, const ServedModel& model) {
  if (!absl::IsOutOfRange(ids.status())) return ids;
  return InvalidArgument("prompt has more than ", MostCountedTokens(model),
                         " tokens, but this model's maximum context length is ",
                         model.max_model_len, " tokens, the answer included. Shorten the prompt.");
}

absl::StatusOr<Ids> EncodePrompt(const Prompt& prompt, const PromptRequest& request,
                                 const ServedModel& model, size_t most_tokens = SIZE_MAX) {
  if (const auto* ids = std::get_if<Ids>(&prompt)) return *ids;
  const bool add_special_tokens = request.add_special_tokens.value_or(true);
  auto ids =
      model.text->tokenizer->Encode(std::get<std::string>(prompt), add_special_tokens, most_tokens);
  if (!ids.ok()) return WithContext(ids.status(), "prompt");
  return ids;
}

// Puts around `ids` what the tokenizer puts around any text.
absl::Status AddSpecialTokens(const Tokenizer& tokenizer, Ids& ids) {
  ASSIGN_OR_RETURN(const Ids bare, tokenizer.Encode("a", /*add_special_tokens=*/false));
  ASSIGN_OR_RETURN(const Ids framed, tokenizer.Encode("a", /*add_special_tokens=*/true));
  const auto middle = std::ranges::search(framed, bare);
  ids.insert(ids.begin(), framed.begin(), middle.begin());
  ids.insert(ids.end(), middle.end(), framed.end());
  return absl::OkStatus();
}

absl::Status PrepareCompletion(const GenerationRequest& request, ValidRequest& valid) {
  ASSIGN_OR_RETURN(valid.answer, PlanText(request.answer));
  valid.echo = request.echo;
  for (const Prompt& given : std::get<std::vector<Prompt>>(request.prompt.input)) {
    ValidPrompt& prompt = valid.prompts.emplace_back();
    auto ids = EncodePrompt(given, request.prompt, *valid.model, MostCountedTokens(*valid.model));
    ASSIGN_OR_RETURN(prompt.ids, RefusingUncounted(std::move(ids), *valid.model));
    RETURN_IF_ERROR(CheckIds("prompt", prompt.ids, valid.model->vocab_size));
  }
  return absl::OkStatus();
}

}  // namespace

Validator::Validator(const Catalog& catalog, Options options)
    : catalog_(catalog), options_(std::move(options)) {}

absl::StatusOr<ValidRequest> Validator::Validate(GenerationRequest request) const {
  ValidRequest valid = {.n = request.n,
                        .min_tokens = request.min_tokens,
                        .include_stop_str_in_output = request.include_stop_str_in_output,
                        .ignore_eos = request.ignore_eos,
                        .skip_special_tokens = request.skip_special_tokens,
                        .logprobs = request.logprobs,
                        .return_token_ids = request.return_token_ids,
                        .stream = request.stream,
                        .priority = request.priority};
  ASSIGN_OR_RETURN(valid.model, catalog_.Find(request.prompt.model));
  const ServedModel& model = *valid.model;
  RETURN_IF_ERROR(CheckOptions(request, model));
  ASSIGN_OR_RETURN(valid.sampling, ResolveSampling(request, model));
  valid.model_name = request.prompt.model.empty() ? model.names.front() : request.prompt.model;
  valid.cache_salt = std::move(request.cache_salt);
  valid.stop = std::move(request.stop);
  valid.stop_token_ids = std::move(request.stop_token_ids);
  std::ranges::sort(valid.stop_token_ids);

  const bool is_chat = std::holds_alternative<ChatInput>(request.prompt.input);
  RETURN_IF_ERROR(is_chat ? PrepareChat(request, valid) : PrepareCompletion(request, valid));
  if (valid.answer.grammar) RETURN_IF_ERROR(catalog_.CheckEnforcesGrammars(model));
  for (ValidPrompt& prompt : valid.prompts) {
    ASSIGN_OR_RETURN(prompt.max_tokens, ResolveMaxTokens(request, model, std::ssize(prompt.ids)));
    // Drawn for each prompt, or equal prompts in one list would get equal answers.
    prompt.seed = request.seed ? *request.seed : RandomBits();
  }
  RETURN_IF_ERROR(CheckSizesOfChoices(valid));
  if (valid.echo) AddEchoTexts(std::get<std::vector<Prompt>>(request.prompt.input), valid);
  return valid;
}

absl::StatusOr<TokenizedPrompt> Validator::Tokenize(PromptRequest request) const {
  TokenizedPrompt prompt;
  ASSIGN_OR_RETURN(prompt.model, catalog_.Find(request.model));
  if (const auto* given = std::get_if<std::vector<Prompt>>(&request.input)) {
    ASSIGN_OR_RETURN(prompt.ids, EncodePrompt(given->front(), request, *prompt.model));
    return prompt;
  }
  ASSIGN_OR_RETURN(MarkedText text, Render(request, *prompt.model));
  ASSIGN_OR_RETURN(prompt.ids,
                   EncodeChat(std::move(text), request, *prompt.model->text->tokenizer));
  return prompt;
}

absl::StatusOr<RenderedChat> Validator::RenderChat(PromptRequest request) const {
  ASSIGN_OR_RETURN(auto model, catalog_.Find(request.model));
  ASSIGN_OR_RETURN(MarkedText text, Render(request, *model));
  return RenderedChat{std::move(model), std::move(text.text)};
}

absl::StatusOr<std::string> Validator::Detokenize(const DetokenizeRequest& request) const {
  ASSIGN_OR_RETURN(const auto model, catalog_.Find(request.model));
  RETURN_IF_ERROR(CheckIds("tokens", request.tokens, model->vocab_size));
  size_t bytes = 0;
  for (const TokenId id : request.tokens) bytes += model->text->tokenizer->TokenBytes(id).size();
  RETURN_IF_ERROR(CheckCount("tokens", bytes, "bytes of text", kMaxDetokenizedBytes));
  return model->text->tokenizer->Decode(request.tokens, /*skip_special_tokens=*/false);
}

absl::Status Validator::PrepareChat(GenerationRequest& request, ValidRequest& valid) const {
  const Tokenizer& tokenizer = valid.tokenizer();
  const ChatInput& chat = std::get<ChatInput>(request.prompt.input);
  ASSIGN_OR_RETURN(const ChatTemplate* chat_template, TemplateOf(*valid.model));
  const TemplateTraits& traits = chat_template->traits();
  ASSIGN_OR_RETURN(valid.answer, PlanChat(request.answer, chat.tools, traits, tokenizer));
  ASSIGN_OR_RETURN(MarkedText text, Render(request.prompt, *valid.model));
  if (traits.knows_think)
    AllowReasoning(text, chat.continue_final_message, tokenizer, valid.answer);
  auto encoded =
      EncodeChat(std::move(text), request.prompt, tokenizer, MostCountedTokens(*valid.model));
  ASSIGN_OR_RETURN(Ids ids, RefusingUncounted(std::move(encoded), *valid.model));
  RETURN_IF_ERROR(CheckIds("prompt", ids, valid.model->vocab_size));
  valid.answer.shape.turn_hash = StableHash(ids, chat.messages.size());
  valid.continues_prompt = chat.continue_final_message;
  valid.prompts.push_back({.ids = std::move(ids)});
  return absl::OkStatus();
}

absl::StatusOr<MarkedText> Validator::Render(PromptRequest& request,
                                             const ServedModel& model) const {
  ASSIGN_OR_RETURN(const ChatTemplate* chat_template, TemplateOf(model));
  return RenderConversation(*chat_template, std::get<ChatInput>(request.input),
                            options_.default_system_prompt);
}

absl::StatusOr<Ids> Validator::EncodeChat(MarkedText text, const PromptRequest& request,
                                          const Tokenizer& tokenizer, size_t most_tokens) const {
  if (options_.trust_special_tokens) text.plain.clear();
  ASSIGN_OR_RETURN(Ids ids, tokenizer.Encode(text, most_tokens));
  if (request.add_special_tokens == true) RETURN_IF_ERROR(AddSpecialTokens(tokenizer, ids));
  return ids;
}

}  // namespace sluice
