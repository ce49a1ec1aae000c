#include "router/openai/requests.h"

#include <utility>

#include "engine/base/field_checks.h"
#include "router/excerpt.h"
#include "router/openai/answer_options.h"
#include "router/openai/logit_bias.h"
#include "router/openai/unsupported.h"

namespace sluice {
namespace {

absl::Status ReadBiases(const Json* given, GenerationRequest& request) {
  ASSIGN_OR_RETURN(const std::vector<BiasEntry> entries, ReadLogitBias(given));
  for (const auto& [tokens, amount] : entries) {
    if (const auto* text = std::get_if<std::string>(&tokens)) {
      return InvalidArgument("logit_bias has the key \"", Excerpt(*text),
                             "\", which is not a token id. /tokenize gives a text's ids.");
    }
    request.logit_bias.emplace_back(std::get<TokenId>(tokens), amount.value_or(-kStrongestBias));
  }
  return absl::OkStatus();
}

absl::Status ReadStreamOptions(const Json& json, StreamOptions& options) {
  if (!json.is_object()) return WrongType("stream_options", "an object", json);
  const Json* include_usage = FindMember(json, "include_usage");
  if (include_usage == nullptr) return absl::OkStatus();
  return ReadValue(*include_usage, "stream_options.include_usage", options.include_usage);
}

void ReadSampling(Fields& fields, GenerationRequest& request) {
  fields.Read("seed", request.seed);
  const Json* seed = fields.Find("seed");
  // vLLM and llama.cpp take -1 for a random one.
  if (seed != nullptr && seed->is_number() && seed->get<double>() == -1) request.seed.reset();
  fields.Read("temperature", request.temperature);
  fields.Read("top_k", request.top_k);
  fields.Read("top_p", request.top_p);
  fields.Read("min_p", request.min_p);
  fields.Read("presence_penalty", request.presence_penalty);
  fields.Read("frequency_penalty", request.frequency_penalty);
  fields.Read("repeat_penalty", request.repetition_penalty);  // llama.cpp's name.
  fields.Read("repetition_penalty", request.repetition_penalty);
  fields.Check(ReadBiases(fields.Find("logit_bias"), request));
}

// llama.cpp's name for max_tokens. Its -1 and -2 set no limit.
std::optional<int> ReadPredictionLimit(Fields& fields) {
  int limit = -1;
  fields.Read("n_predict", limit);
  if (limit < -2)
    fields.Check(InvalidArgument("n_predict must be -2 or more, but is ", limit, "."));
  return limit < 0 ? std::nullopt : std::optional(limit);
}

void ReadStopping(Fields& fields, GenerationRequest& request) {
  request.max_tokens = ReadPredictionLimit(fields);
  fields.Read("max_tokens", request.max_tokens);
  fields.Read("max_completion_tokens", request.max_tokens);
  if (request.max_tokens == -1) request.max_tokens.reset();  // As in llama.cpp.
  fields.Read("min_tokens", request.min_tokens);
  fields.ReadOneOrMore("stop", request.stop);
  fields.Read("stop_token_ids", request.stop_token_ids);
  fields.Read("include_stop_str_in_output", request.include_stop_str_in_output);
  fields.Read("ignore_eos", request.ignore_eos);
}

// The fields that chats and completions share.
GenerationRequest ReadGeneration(Fields& fields, StreamOptions& options) {
  GenerationRequest request;
  RefuseUnsupported(fields);
  ReadSampling(fields, request);
  ReadStopping(fields, request);
  request.answer.format = ReadOutputFormat(fields);
  fields.Read("n", request.n);
  fields.Read("echo", request.echo);
  fields.Read("skip_special_tokens", request.skip_special_tokens);
  fields.Read("return_token_ids", request.return_token_ids);
  fields.Read("priority", request.priority);
  fields.Read("cache_salt", request.cache_salt);
  fields.Read("stream", request.stream);
  if (const Json* json = fields.Find("stream_options")) {
    fields.Check(ReadStreamOptions(*json, options));
  }
  int best_of = 1;
  fields.Read("best_of", best_of);
  if (best_of != 1 && best_of != request.n) {
    fields.Check(Unsupported("best_of", "Ask for n choices with logprobs and pick among them."));
  }
  return request;
}

PromptRequest ReadModelFields(Fields& fields) {
  PromptRequest request;
  fields.Read("model", request.model);
  fields.Read("add_special_tokens", request.add_special_tokens);
  return request;
}

PromptRequest ReadConversation(Fields& fields) {
  if (fields.Find("messages") == nullptr) {
    fields.Check(InvalidArgument(
        "messages is required, as in [{\"role\": \"user\", \"content\": \"Hello\"}]."));
  }
  ChatInput chat;
  chat.messages = fields.Take("messages");
  if (!IsEmpty(fields.Find("tools"))) chat.tools = fields.Take("tools");
  chat.documents = fields.Take("documents");
  chat.extra_variables = fields.Take("chat_template_kwargs");
  fields.Read("continue_final_message", chat.continue_final_message);
  chat.add_generation_prompt = !chat.continue_final_message;
  fields.Read("add_generation_prompt", chat.add_generation_prompt);
  fields.Read("reasoning_effort", chat.reasoning_effort);
  PromptRequest request = ReadModelFields(fields);
  request.input = std::move(chat);
  return request;
}

absl::Status ReadPrompt(const Json& json, std::string_view name, Prompt& prompt) {
  if (json.is_string()) return ReadValue(json, name, prompt.emplace<std::string>());
  if (json.is_array()) return ReadValue(json, name, prompt.emplace<std::vector<TokenId>>());
  return WrongType(name, "a string or a list of token ids", json);
}

absl::Status ReadPrompts(const Json* json, std::vector<Prompt>& prompts) {
  if (json == nullptr) return InvalidArgument("prompt is required: a string or token ids.");
  const bool several = json->is_array() && !json->empty() && !json->front().is_number();
  if (!several) return ReadPrompt(*json, "prompt", prompts.emplace_back());
  for (const Json& item : *json) {
    const std::string name = "prompt[" + std::to_string(prompts.size()) + "]";
    RETURN_IF_ERROR(ReadPrompt(item, name, prompts.emplace_back()));
  }
  return absl::OkStatus();
}

std::optional<int> ReadChatLogprobs(Fields& fields) {
  bool wanted = false;
  int alternatives = 0;
  fields.Read("logprobs", wanted);
  fields.Read("top_logprobs", alternatives);
  fields.Check(CheckRange("top_logprobs", alternatives, 0, kMaxTopLogprobs));
  if (wanted) return alternatives;
  if (alternatives > 0) fields.Check(InvalidArgument("top_logprobs needs logprobs to be true."));
  return std::nullopt;
}

}  // namespace

absl::StatusOr<GenerationRequest> ParseChatRequest(std::string_view body, StreamOptions& options) {
  ASSIGN_OR_RETURN(Fields fields, Fields::Parse(body));
  GenerationRequest request = ReadGeneration(fields, options);
  request.prompt = ReadConversation(fields);
  request.answer.tool_choice = ReadToolChoice(fields);
  request.answer.reasoning = ReadReasoningOutput(fields);
  request.logprobs = ReadChatLogprobs(fields);
  if (request.echo) fields.Check(Unsupported("echo", "Only /v1/completions has it."));
  RETURN_IF_ERROR(fields.status());
  return request;
}

absl::StatusOr<GenerationRequest> ParseCompletionRequest(std::string_view body,
                                                         StreamOptions& options) {
  ASSIGN_OR_RETURN(Fields fields, Fields::Parse(body));
  GenerationRequest request = ReadGeneration(fields, options);
  request.prompt = ReadModelFields(fields);
  fields.Check(ReadPrompts(fields.Find("prompt"), request.prompt.input.emplace<0>()));
  fields.Read("logprobs", request.logprobs);
  if (!IsEmpty(fields.Find("tools"))) {
    fields.Check(Unsupported("tools", "Only /v1/chat/completions has them."));
  }
  RETURN_IF_ERROR(fields.status());
  return request;
}

absl::StatusOr<TokenizeRequest> ReadTokenizeRequest(Fields& fields) {
  const bool chat = fields.Find("messages") != nullptr;
  if (chat == (fields.Find("prompt") != nullptr)) {
    return InvalidArgument("prompt or messages is required: give exactly one of the two.");
  }
  RefuseUnsupported(fields);
  TokenizeRequest request = {chat ? ReadConversation(fields) : ReadModelFields(fields)};
  if (!chat) {
    std::string text;
    fields.Read("prompt", text);
    request.prompt.input = std::vector<Prompt>{std::move(text)};
  }
  fields.Read("return_token_strs", request.return_token_strs);
  RETURN_IF_ERROR(fields.status());
  return request;
}

absl::StatusOr<DetokenizeRequest> ParseDetokenizeRequest(std::string_view body) {
  ASSIGN_OR_RETURN(Fields fields, Fields::Parse(body));
  if (fields.Find("tokens") == nullptr) {
    return InvalidArgument("tokens is required: a list of token ids.");
  }
  DetokenizeRequest request;
  fields.Read("model", request.model);
  fields.Read("tokens", request.tokens);
  RETURN_IF_ERROR(fields.status());
  return request;
}

}  // namespace sluice
