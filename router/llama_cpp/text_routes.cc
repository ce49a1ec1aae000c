#include "router/llama_cpp/text_routes.h"

#include <utility>
#include <vector>

#include "engine/base/limits.h"
#include "engine/text/utf8.h"
#include "router/generation/request_limits.h"
#include "router/llama_cpp/prompts.h"
#include "router/llama_cpp/settings.h"
#include "router/openai/json_writer.h"
#include "router/openai/requests.h"

namespace sluice::llama_cpp {
namespace {

void WritePiece(TokenId id, std::string_view bytes, JsonWriter& json) {
  json.BeginObject().Key("id").Int(id).Key("piece");
  if (IsValidUtf8(bytes)) {
    json.String(bytes);
  } else {
    json.Ints(std::vector<unsigned char>(bytes.begin(), bytes.end()));
  }
  json.EndObject();
}

}  // namespace

absl::StatusOr<std::string> TokenizeJson(Fields& fields, const Catalog& catalog) {
  EncodeOptions options;
  bool with_pieces = false;
  fields.Read("add_special", options.add_special);
  fields.Read("parse_special", options.parse_special);
  fields.Read("with_pieces", with_pieces);
  RETURN_IF_ERROR(fields.status());
  ASSIGN_OR_RETURN(const NamedModel named, FindModel(fields, catalog));
  ASSIGN_OR_RETURN(const std::vector<TokenId> ids,
                   EncodePieces(*fields.Find("content"), "content", *named.model, options));
  JsonWriter json;
  json.BeginObject().Key("tokens");
  if (!with_pieces) return json.Ints(ids).EndObject().Take();
  RETURN_IF_ERROR(CheckCount("content", ids.size(), "tokens to spell", kMaxSpelledTokens));
  json.BeginArray();
  for (const TokenId id : ids) WritePiece(id, named.model->text->tokenizer->TokenBytes(id), json);
  return json.EndArray().EndObject().Take();
}

// The prompt is meant for /completion, which adds the BOS itself.
absl::StatusOr<std::string> ApplyTemplateJson(std::string_view body, const Validator& validator) {
  ASSIGN_OR_RETURN(Fields fields, Fields::Parse(body));
  if (fields.Find("messages") == nullptr) {
    return InvalidArgument("messages is required, as in a chat request.");
  }
  ASSIGN_OR_RETURN(TokenizeRequest request, ReadTokenizeRequest(fields));
  ASSIGN_OR_RETURN(const RenderedChat chat, validator.RenderChat(std::move(request.prompt)));
  std::string_view prompt = chat.text;
  const std::string_view bos = AddedBos(*chat.model->text->tokenizer);
  if (prompt.starts_with(bos)) prompt.remove_prefix(bos.size());
  return JsonWriter().BeginObject().Key("prompt").String(prompt).EndObject().Take();
}

absl::StatusOr<std::string> PropsJson(const Catalog& catalog, std::string_view build_info) {
  const std::vector<Catalog::Listing> listed = catalog.List();
  ASSIGN_OR_RETURN(const auto model, catalog.Find(listed.empty() ? "" : listed.front().name));
  const auto& [tokenizer, chat_template] = *model->text;
  const std::vector<TokenId>& eos = model->eos_token_ids;
  return DumpJson(
      {{"default_generation_settings",
        {{"params", SettingsJson(DefaultSettings(*model))}, {"n_ctx", model->max_model_len}}},
       {"model_alias", model->names.front()},
       {"model_path", model->names.front()},
       {"modalities", {{"vision", false}, {"audio", false}}},
       {"chat_template", chat_template != nullptr ? chat_template->source() : ""},
       {"bos_token", AddedBos(*tokenizer)},
       {"eos_token", eos.empty() ? "" : tokenizer->TokenBytes(eos.front())},
       {"build_info", build_info}});
}

}  // namespace sluice::llama_cpp
