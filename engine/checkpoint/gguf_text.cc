#include "engine/checkpoint/gguf_text.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/base/log.h"
#include "engine/base/status.h"
#include "engine/text/token_list.h"
#include "engine/text/word_scanner.h"

namespace sluice {
namespace {

constexpr char kTekkenPattern[] =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// What a value of tokenizer.ggml.pre stands for, as in the tokenizer.json of the models that use
// it.
struct NamedStyle {
  std::string_view name;
  ByteLevelStyle style;
  bool adds_bos = false;  // Where the file does not say.
};

constexpr ByteLevelStyle kLlama3Style = {.pattern = kLlama3Pattern, .ignore_merges = true};
constexpr ByteLevelStyle kQwenStyle = {.pattern = kQwenPattern, .nfc = true};
constexpr ByteLevelStyle kNeoxStyle = {.nfc = true};
constexpr NamedStyle kStyles[] = {
    {"llama-bpe", kLlama3Style, true},
    {"llama3", kLlama3Style, true},
    {"llama-v3", kLlama3Style, true},
    {"smaug-bpe", {.pattern = kLlama3Pattern}},  // Fine-tunes of Llama 3's first release.
    {"tekken", {.pattern = kTekkenPattern, .ignore_merges = true}, true},
    {"qwen2", kQwenStyle},
    {"deepseek-r1-qwen", kQwenStyle},
    {"smollm", {.isolates_digits = true}},
    {"gpt-2", {}},
    {"mpt", kNeoxStyle},
    {"olmo", kNeoxStyle}};

// A folder lists these in generation_config.json, of which a GGUF file keeps no record.
constexpr std::string_view kEndNames[] = {"<|end_of_text|>", "<|eot_id|>", "<|eom_id|>",
                                          "<|endoftext|>", "<|im_end|>"};

// By the role in tokenizer.ggml.ROLE_token_id.
using RoleIds = std::map<std::string, TokenId>;

std::string Key(const std::string& name) { return "tokenizer.ggml." + name; }

// Old converters gave every added token the type of ordinary text, which would let a message
// forge a turn.
bool LooksSpecial(std::string_view name) {
  return (name.starts_with("<|") && name.ends_with("|>")) ||
         (name.starts_with("<｜") && name.ends_with("｜>")) || name == "<s>" || name == "</s>";
}

TokenType CorrectedType(const ListedToken& token, size_t id) {
  if (token.type == TokenType::kNormal) return token.type;
  if (token.spelling == absl::StrCat("[PAD", id, "]")) return TokenType::kUnused;
  const bool special = token.type == TokenType::kUserDefined && LooksSpecial(token.spelling);
  return special ? TokenType::kControl : token.type;
}

absl::Status CheckLength(const GgufMetadata& gguf, const std::string& key, size_t length,
                         size_t tokens) {
  if (length == tokens) return absl::OkStatus();
  return InvalidArgument(gguf.path().string(), ": ", key, " has ", length, " entries for ", tokens,
                         " tokens");
}

absl::StatusOr<std::vector<ListedToken>> ReadTokens(const GgufMetadata& gguf) {
  ASSIGN_OR_RETURN(std::vector<std::string> spellings, gguf.Strings(Key("tokens")));
  std::vector<int64_t> types(spellings.size(), static_cast<int>(TokenType::kNormal));
  std::vector<float> scores(spellings.size());
  if (const std::string key = Key("token_type"); gguf.Find(key) != nullptr) {
    ASSIGN_OR_RETURN(types, gguf.Integers(key));
    RETURN_IF_ERROR(CheckLength(gguf, key, types.size(), spellings.size()));
  }
  if (const std::string key = Key("scores"); gguf.Find(key) != nullptr) {
    ASSIGN_OR_RETURN(scores, gguf.Floats(key));
    RETURN_IF_ERROR(CheckLength(gguf, key, scores.size(), spellings.size()));
  }
  std::vector<ListedToken> tokens(spellings.size());
  for (size_t id = 0; id < tokens.size(); ++id) {
    const absl::StatusOr<TokenType> type = TokenTypeNumbered(types[id]);
    if (!type.ok()) return WithContext(type.status(), gguf.path());
    tokens[id] = {std::move(spellings[id]), *type, scores[id]};
    tokens[id].type = CorrectedType(tokens[id], id);
  }
  return tokens;
}

// An id outside the vocabulary, such as -1, stands for none.
absl::StatusOr<RoleIds> ReadRoleIds(const GgufMetadata& gguf, bool sentencepiece, size_t tokens) {
  constexpr int kNone = -1;
  const std::pair<std::string, int> sentencepiece_ids[] = {
      {"unknown", 0}, {"bos", 1}, {"eos", 2}, {"eot", kNone}, {"eom", kNone}, {"padding", kNone}};
  RoleIds ids;
  for (const auto& [role, usual] : sentencepiece_ids) {
    ASSIGN_OR_RETURN(const int64_t id,
                     gguf.Integer(Key(role + "_token_id"), sentencepiece ? usual : kNone));
    if (id >= 0 && std::cmp_less(id, tokens)) ids[role] = static_cast<TokenId>(id);
  }
  return ids;
}

void MarkDelimitersSpecial(const RoleIds& ids, std::vector<ListedToken>& tokens) {
  for (const auto& [role, id] : ids) {
    // Some files pad with an ordinary token.
    if (role == "padding" || role == "unknown" || tokens[id].type == TokenType::kUnknown) continue;
    tokens[id].type = TokenType::kControl;
  }
}

std::vector<TokenId> EosIds(const RoleIds& ids, const std::vector<ListedToken>& tokens) {
  std::vector<TokenId> ends;
  const auto add = [&](TokenId id) {
    if (std::ranges::count(ends, id) == 0) ends.push_back(id);
  };
  for (const char* role : {"eos", "eot", "eom"}) {
    if (ids.contains(role)) add(ids.at(role));
  }
  for (const std::string_view name : kEndNames) {
    const auto token = std::ranges::find(tokens, name, &ListedToken::spelling);
    if (token != tokens.end() && token->type == TokenType::kControl) {
      add(static_cast<TokenId>(token - tokens.begin()));
    }
  }
  return ends;
}

absl::Status ReadFraming(const GgufMetadata& gguf, const RoleIds& ids, bool usually_adds_bos,
                         TokenList& list) {
  ASSIGN_OR_RETURN(const bool add_bos, gguf.Bool(Key("add_bos_token"), usually_adds_bos));
  ASSIGN_OR_RETURN(const bool add_eos, gguf.Bool(Key("add_eos_token"), false));
  if (add_bos && ids.contains("bos")) list.prefix = ids.at("bos");
  if (add_eos && ids.contains("eos")) list.suffix = ids.at("eos");
  return absl::OkStatus();
}

// Files from before the key existed are told by their family.
absl::StatusOr<std::string> PreTokenizerName(const GgufMetadata& gguf, const TokenList& list) {
  ASSIGN_OR_RETURN(std::string name, gguf.String(Key("pre"), "default"));
  if (name != "default") return name;
  ASSIGN_OR_RETURN(const std::string architecture, gguf.String("general.architecture", ""));
  if (architecture == "gptneox") return "mpt";
  if (architecture.starts_with("qwen")) return "qwen2";
  if (std::ranges::count(list.tokens, "<|begin_of_text|>", &ListedToken::spelling) > 0) {
    return "llama-bpe";
  }
  LogWarning(gguf.path().string(), " names no pre-tokenizer, so GPT-2's is used. If the model has ",
             "another, convert it again with a current llama.cpp.");
  return "gpt-2";
}

absl::StatusOr<NamedStyle> ReadStyle(const GgufMetadata& gguf, const TokenList& list) {
  ASSIGN_OR_RETURN(const std::string name, PreTokenizerName(gguf, list));
  std::string supported;
  for (const NamedStyle& known : kStyles) {
    if (known.name == name) return known;
    supported.append(supported.empty() ? "" : ", ").append(known.name);
  }
  return absl::UnimplementedError(Message(gguf.path().string(), ": ", Key("pre"), " \"", name,
                                          "\" is not supported; supported: ", supported));
}

absl::StatusOr<std::string> NamingFile(const GgufMetadata& gguf, absl::StatusOr<std::string> json) {
  if (!json.ok()) return WithContext(json.status(), gguf.path());
  return json;
}

absl::StatusOr<std::string> ConvertMerges(const GgufMetadata& gguf, const RoleIds& ids,
                                          TokenList list) {
  ASSIGN_OR_RETURN(const NamedStyle named, ReadStyle(gguf, list));
  RETURN_IF_ERROR(ReadFraming(gguf, ids, named.adds_bos, list));
  ASSIGN_OR_RETURN(const std::vector<std::string> merges, gguf.Strings(Key("merges")));
  return NamingFile(gguf, ByteLevelTokenizerJson(list, merges, named.style));
}

absl::StatusOr<std::string> ConvertScores(const GgufMetadata& gguf, const RoleIds& ids,
                                          TokenList list) {
  RETURN_IF_ERROR(ReadFraming(gguf, ids, /*usually_adds_bos=*/true, list));
  ASSIGN_OR_RETURN(const bool add_space, gguf.Bool(Key("add_space_prefix"), true));
  const DummySpace space = add_space ? DummySpace::kBeforeEachStretch : DummySpace::kNowhere;
  return NamingFile(gguf, SentencePieceTokenizerJson(list, space));
}

absl::StatusOr<Json> ReadChatTemplates(const GgufMetadata& gguf) {
  const std::string general = "tokenizer.chat_template";
  Json templates = Json::array();
  for (const auto& [key, value] : gguf.values()) {
    if (key != general && !key.starts_with(general + ".")) continue;
    ASSIGN_OR_RETURN(const std::string source, gguf.String(key));
    const std::string name = key == general ? "default" : key.substr(general.size() + 1);
    if (!source.empty()) templates.push_back({{"name", name}, {"template", source}});
  }
  return templates;
}

absl::StatusOr<Json> TokenizerConfig(const GgufMetadata& gguf, const RoleIds& ids,
                                     const std::vector<ListedToken>& tokens) {
  Json config = Json::object();
  for (const auto& [role, key] : {std::pair("bos", "bos_token"),
                                  {"eos", "eos_token"},
                                  {"unknown", "unk_token"},
                                  {"padding", "pad_token"}}) {
    if (ids.contains(role)) config[key] = tokens[ids.at(role)].spelling;
  }
  ASSIGN_OR_RETURN(Json templates, ReadChatTemplates(gguf));
  if (!templates.empty()) config["chat_template"] = std::move(templates);
  return config;
}

}  // namespace

absl::StatusOr<GgufText> ConvertGgufText(const GgufMetadata& gguf) {
  ASSIGN_OR_RETURN(const std::string kind, gguf.String(Key("model")));
  const bool sentencepiece = kind == "llama";
  if (!sentencepiece && kind != "gpt2") {
    return absl::UnimplementedError(Message(
        gguf.path().string(), ": ", Key("model"), " \"", kind,
        "\" is not supported; supported: llama (SentencePiece BPE), gpt2 (byte-level BPE)"));
  }
  TokenList list;
  ASSIGN_OR_RETURN(list.tokens, ReadTokens(gguf));
  ASSIGN_OR_RETURN(const RoleIds ids, ReadRoleIds(gguf, sentencepiece, list.tokens.size()));
  MarkDelimitersSpecial(ids, list.tokens);

  GgufText text = {.eos_ids = EosIds(ids, list.tokens)};
  ASSIGN_OR_RETURN(text.tokenizer_config, TokenizerConfig(gguf, ids, list.tokens));
  const auto convert = sentencepiece ? ConvertScores : ConvertMerges;
  ASSIGN_OR_RETURN(text.tokenizer_json, convert(gguf, ids, std::move(list)));
  return text;
}

}  // namespace sluice
