#include "router/openai/text_routes.h"

#include <utility>

#include "engine/base/limits.h"
#include "router/generation/request_limits.h"
#include "router/llama_cpp/prompts.h"
#include "router/llama_cpp/text_routes.h"
#include "router/openai/json_writer.h"
#include "router/openai/requests.h"

namespace sluice {

absl::StatusOr<std::string> TokenizeJson(std::string_view body, const Validator& validator) {
  ASSIGN_OR_RETURN(Fields fields, Fields::Parse(body));
  if (fields.Find("content") && !fields.Find("prompt") && !fields.Find("messages")) {
    return llama_cpp::TokenizeJson(fields, validator.catalog());
  }
  ASSIGN_OR_RETURN(TokenizeRequest request, ReadTokenizeRequest(fields));
  ASSIGN_OR_RETURN(const TokenizedPrompt prompt, validator.Tokenize(std::move(request.prompt)));
  JsonWriter json;
  json.BeginObject().Key("count").Int(std::ssize(prompt.ids));
  json.Key("max_model_len").Int(prompt.model->max_model_len).Key("tokens").Ints(prompt.ids);
  if (request.return_token_strs) {
    RETURN_IF_ERROR(CheckCount("prompt", prompt.ids.size(), "tokens to spell", kMaxSpelledTokens));
    json.Key("token_strs").BeginArray();
    for (const TokenId id : prompt.ids) json.String(prompt.model->text->tokenizer->Spelling(id));
    json.EndArray();
  }
  return json.EndObject().Take();
}

absl::StatusOr<std::string> DetokenizeJson(std::string_view body, const Validator& validator) {
  ASSIGN_OR_RETURN(const DetokenizeRequest request, ParseDetokenizeRequest(body));
  ASSIGN_OR_RETURN(const std::string text, validator.Detokenize(request));
  ASSIGN_OR_RETURN(const auto model, validator.catalog().Find(request.model));
  JsonWriter json;
  json.BeginObject().Key("prompt").String(text);
  json.Key("content").String(llama_cpp::JoinTokens(request.tokens, *model->text->tokenizer));
  return json.EndObject().Take();
}

}  // namespace sluice
