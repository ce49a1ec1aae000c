#include "engine/checkpoint/text_files.h"

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/sha256.h"
#include "engine/base/status.h"
#include "engine/text/synthetic_vocabulary.h"
#include "engine/text/tokenizer.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr const char* kChatMlTemplate =
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

absl::StatusOr<Json> ReadTokenizerConfig(const fs::path& folder) {
  Json merged = Json::object();
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    if (!NameExists(folder / name)) continue;
    ASSIGN_OR_RETURN(const Json config, ReadJsonFile(folder / name));
    if (!config.is_object()) return InvalidArgument((folder / name).string(), " is not an object.");
    for (const auto& [key, value] : config.items()) {
      if (FindMember(merged, key) == nullptr) merged[key] = value;
    }
  }
  return merged;
}

std::optional<TokenId> EosOf(const Json& config, const Tokenizer& tokenizer) {
  const Json* eos = FindMember(config, "eos_token");
  if (eos != nullptr && eos->is_object()) eos = FindMember(*eos, "content");
  if (eos == nullptr || !eos->is_string()) return std::nullopt;
  return tokenizer.FindSpelling(eos->get_ref<const std::string&>());
}

absl::StatusOr<TextFiles> Examine(std::string tokenizer_json, const Json& config,
                                  std::string chat_template) {
  TextFiles files = {std::move(tokenizer_json), DumpJson(config), std::move(chat_template)};
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::FromJson(files.tokenizer_json));
  files.tokenizer_size = tokenizer->size();
  if (const std::optional<TokenId> eos = EosOf(config, *tokenizer)) files.eos_ids.push_back(*eos);
  files.fingerprint =
      Sha256Hex(Sha256Hex(files.tokenizer_json) + Sha256Hex(files.tokenizer_config_json) +
                Sha256Hex(files.chat_template));
  return files;
}

}  // namespace

absl::StatusOr<TextFiles> ReadTextFiles(const fs::path& folder) {
  ASSIGN_OR_RETURN(std::string tokenizer_json, ReadFile(folder / "tokenizer.json"));
  ASSIGN_OR_RETURN(const Json config, ReadTokenizerConfig(folder));
  std::string chat_template;
  if (const fs::path path = folder / "chat_template.jinja"; NameExists(path)) {
    ASSIGN_OR_RETURN(chat_template, ReadFile(path));
  }
  absl::StatusOr<TextFiles> files =
      Examine(std::move(tokenizer_json), config, std::move(chat_template));
  if (!files.ok()) return WithContext(files.status(), folder);
  return files;
}

absl::StatusOr<TextFiles> SyntheticTextFiles(int vocab_size, std::span<const TokenId> eos_ids) {
  return Examine(SyntheticTokenizerJson(vocab_size, eos_ids), Json::object(), kChatMlTemplate);
}

}  // namespace sluice
