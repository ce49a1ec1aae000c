#include "engine/checkpoint/text_files.h"

#include <map>
#include <optional>
#include <utility>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/sha256.h"
#include "engine/base/status.h"
#include "engine/base/text_file.h"
#include "engine/checkpoint/gguf.h"
#include "engine/checkpoint/gguf_text.h"
#include "engine/text/llama2_chat.h"
#include "engine/text/sentencepiece_model.h"
#include "engine/text/synthetic_vocabulary.h"
#include "engine/text/tokenizer.h"
#include "engine/text/tokenizer_config.h"
#include "engine/text/utf8.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr const char* kChatMlTemplate =
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

// What a model holds, whatever its format, before it is checked.
struct Contents {
  std::string tokenizer_json;
  Json config = Json::object();
  std::string chat_template;
  std::vector<TokenId> eos_ids;
  ModelIdentity identity;
};

// Adds the members of `more` that `merged` lacks or has as null. Json's own search for a key would
// make that quadratic.
void AddMissingMembers(Json::object_t more, Json::object_t& merged) {
  Json::object_t::Container& members = merged;
  std::map<std::string, size_t> places;
  for (size_t i = 0; i < members.size(); ++i) places[members[i].first] = i;
  members.reserve(members.size() + more.size());
  for (auto& [key, value] : more) {
    const auto place = places.find(key);
    if (place == places.end()) {
      members.emplace_back(key, std::move(value));
    } else if (members[place->second].second.is_null()) {
      members[place->second].second = std::move(value);
    }
  }
}

absl::StatusOr<Json> ReadTokenizerConfig(const fs::path& folder) {
  Json::object_t merged;
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    if (!NameExists(folder / name)) continue;
    ASSIGN_OR_RETURN(Json config, ReadJsonFile(folder / name));
    if (!config.is_object()) return InvalidArgument((folder / name).string(), " is not an object.");
    AddMissingMembers(std::move(config.get_ref<Json::object_t&>()), merged);
  }
  return Json(std::move(merged));
}

absl::StatusOr<std::string> ReadTokenizer(const fs::path& folder, Json& config) {
  if (NameExists(folder / "tokenizer.json") || !NameExists(folder / "tokenizer.model")) {
    return ReadTextFile(folder / "tokenizer.json");
  }
  ASSIGN_OR_RETURN(const std::string model, ReadFile(folder / "tokenizer.model"));
  Json added_tokens;
  if (const fs::path path = folder / "added_tokens.json"; NameExists(path)) {
    ASSIGN_OR_RETURN(added_tokens, ReadJsonFile(path));
  }
  absl::StatusOr<std::string> json = ConvertSentencePieceModel(model, added_tokens, config);
  if (!json.ok()) return WithContext(json.status(), folder);
  return json;
}

// Faults in config.json are reported where the model's settings are read.
ModelIdentity IdentityOfFolder(const fs::path& folder) {
  const Json config = ReadJsonFile(folder / "config.json").value_or(Json());
  const auto text = [&](std::string_view key) {
    const Json* value = FindMember(config, key);
    return value != nullptr && value->is_string() ? value->get<std::string>() : std::string();
  };
  const Json* context = FindMember(config, "max_position_embeddings");
  // The hub's cache keeps a model in models--ORG--NAME/snapshots/COMMIT.
  fs::path named = (folder / "").parent_path();
  if (named.parent_path().filename() == "snapshots") named = named.parent_path().parent_path();
  return {text("model_type"),
          context != nullptr && context->is_number_integer() ? context->get<int64_t>() : 0,
          {fs::path(text("_name_or_path")).filename(), named.filename()}};
}

absl::StatusOr<Contents> ReadFolder(const fs::path& folder) {
  Contents contents = {.identity = IdentityOfFolder(folder)};
  ASSIGN_OR_RETURN(contents.config, ReadTokenizerConfig(folder));
  ASSIGN_OR_RETURN(contents.tokenizer_json, ReadTokenizer(folder, contents.config));
  if (const fs::path path = folder / "chat_template.jinja"; NameExists(path)) {
    ASSIGN_OR_RETURN(contents.chat_template, ReadTextFile(path));
    RETURN_IF_ERROR(WithContext(ValidateUtf8(contents.chat_template), path));
  }
  return contents;
}

absl::StatusOr<Contents> ReadGguf(const fs::path& file) {
  ASSIGN_OR_RETURN(const GgufMetadata gguf, GgufMetadata::Read(file));
  ASSIGN_OR_RETURN(GgufText text, ConvertGgufText(gguf));
  return Contents{.tokenizer_json = std::move(text.tokenizer_json),
                  .config = std::move(text.tokenizer_config),
                  .eos_ids = std::move(text.eos_ids),
                  .identity = {gguf.String("general.architecture").value_or(""),
                               gguf.Integer("llama.context_length").value_or(0),
                               {gguf.String("general.name").value_or(""), file.filename()}}};
}

bool HasChatTemplate(const Contents& contents) {
  const Json* in_config = FindMember(contents.config, "chat_template");
  return !contents.chat_template.empty() || (in_config != nullptr && *in_config != Json(""));
}

absl::StatusOr<TextFiles> Examine(Contents contents) {
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::FromJson(contents.tokenizer_json));
  if (!HasChatTemplate(contents) && LooksLikeLlama2(contents.identity, *tokenizer)) {
    LogInfo(
        "The model has no chat template and looks like Llama 2, so chats use Llama 2's [INST] "
        "format. --chat-template gives another.");
    contents.chat_template = Llama2ChatTemplate(*tokenizer);
  }
  TextFiles files = {.tokenizer_json = std::move(contents.tokenizer_json),
                     .tokenizer_config_json = DumpJson(contents.config),
                     .chat_template = std::move(contents.chat_template),
                     .tokenizer_size = tokenizer->size(),
                     .eos_ids = std::move(contents.eos_ids)};
  const std::optional<std::string_view> name = TokenName(FindMember(contents.config, "eos_token"));
  const std::optional<TokenId> eos = name ? tokenizer->FindSpelling(*name) : std::nullopt;
  if (eos && files.eos_ids.empty()) files.eos_ids.push_back(*eos);
  files.fingerprint =
      Sha256Hex(Sha256Hex(files.tokenizer_json) + Sha256Hex(files.tokenizer_config_json) +
                Sha256Hex(files.chat_template));
  return files;
}

}  // namespace

absl::StatusOr<TextFiles> ReadTextFiles(const fs::path& model) {
  ASSIGN_OR_RETURN(Contents contents, IsGgufPath(model) ? ReadGguf(model) : ReadFolder(model));
  absl::StatusOr<TextFiles> files = Examine(std::move(contents));
  if (!files.ok()) return WithContext(files.status(), model);
  return files;
}

bool HasTokenizer(const fs::path& model) {
  if (!IsGgufPath(model)) {
    return NameExists(model / "tokenizer.json") || NameExists(model / "tokenizer.model");
  }
  const absl::StatusOr<GgufMetadata> gguf = GgufMetadata::Read(model);
  return !gguf.ok() || gguf->Find("tokenizer.ggml.tokens") != nullptr;
}

absl::StatusOr<TextFiles> SyntheticTextFiles(int vocab_size, std::span<const TokenId> eos_ids) {
  return Examine({.tokenizer_json = SyntheticTokenizerJson(vocab_size, eos_ids),
                  .chat_template = kChatMlTemplate});
}

}  // namespace sluice
