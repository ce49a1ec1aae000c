#include "engine/model/model_config.h"

#include <array>
#include <set>

#include "absl/strings/str_join.h"
#include "engine/base/files.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/checkpoint/gguf.h"
#include "engine/model/families.h"
#include "engine/model/gguf_config.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

struct Family {
  const char* architecture;
  const char* model_type;
  ModelSpec (*read_spec)(const ConfigReader& config);
};

constexpr std::array kFamilies = {
    Family{"LlamaForCausalLM", "llama", ReadLlamaSpec},
    Family{"GPTNeoXForCausalLM", "gpt_neox", ReadGptNeoXSpec},
    Family{"MistralForCausalLM", "mistral", ReadMistralSpec},
    Family{"Qwen2ForCausalLM", "qwen2", ReadQwen2Spec},
    Family{"Qwen3ForCausalLM", "qwen3", ReadQwen3Spec},
};

const Family* FindFamily(const ConfigReader& config) {
  const Json* architectures = config.Find("architectures");
  const bool by_class = architectures != nullptr && !architectures->empty();
  std::vector<std::string> supported;
  for (const Family& family : kFamilies) {
    supported.emplace_back(by_class ? family.architecture : family.model_type);
    const Json name = by_class ? architectures->front() : Json(config.String("model_type", ""));
    if (name == supported.back()) return &family;
  }
  config.Refuse(by_class ? "architectures" : "model_type",
                "the supported architectures are: " + absl::StrJoin(supported, ", "));
  return nullptr;
}

GenerationDefaults ReadDefaults(const ConfigReader& config) {
  const auto number = [&](const char* key, double min, double max) {
    return config.Has(key) ? std::optional<float>(config.Number(key, min, max)) : std::nullopt;
  };
  const auto integer = [&](const char* key, int min) {
    return config.Has(key) ? std::optional(config.Integer(key, min, kMaxPositions)) : std::nullopt;
  };
  GenerationDefaults defaults = {.temperature = number("temperature", 0, 1e6),
                                 .top_k = integer("top_k", -1),
                                 .top_p = number("top_p", 0, 1),
                                 .min_p = number("min_p", 0, 1),
                                 .repetition_penalty = number("repetition_penalty", 0.01, 100),
                                 .max_tokens = integer("max_new_tokens", 1)};
  if (defaults.top_k == -1) defaults.top_k = 0;
  if (!config.Bool("do_sample", true)) defaults.temperature = 0;
  return defaults;
}

// `json` is what config.json holds, and `path` the file that it came from.
absl::StatusOr<ModelConfig> ParseConfig(const Json& json, const fs::path& path) {
  absl::Status status;
  const ConfigReader config(json, path.string() + ": ", status);
  const Family* family = FindFamily(config);
  RETURN_IF_ERROR(status);

  ModelConfig model = {.spec = family->read_spec(config)};
  model.dtype = DTypeNamed(config.String("dtype", config.String("torch_dtype", "")))
                    .value_or(DType::kFloat32);
  AddEosIds(config.TokenIds("eos_token_id"), model);
  RETURN_IF_ERROR(status);
  return model;
}

// The same for generation_config.json.
absl::Status AddGenerationConfig(const Json& json, const fs::path& path, ModelConfig& model) {
  absl::Status status;
  const ConfigReader generation(json, path.string() + ": ", status);
  AddEosIds(generation.TokenIds("eos_token_id"), model);
  model.defaults = ReadDefaults(generation);
  return status;
}

absl::StatusOr<ModelConfig> ReadFromFolder(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  ASSIGN_OR_RETURN(const Json json, ReadJsonFile(path));
  ASSIGN_OR_RETURN(ModelConfig model, ParseConfig(json, path));
  ASSIGN_OR_RETURN(model.quantization, ReadQuantizationConfig(json, path));
  if (const fs::path extra = folder / "generation_config.json"; NameExists(extra)) {
    ASSIGN_OR_RETURN(const Json generation, ReadJsonFile(extra));
    RETURN_IF_ERROR(AddGenerationConfig(generation, extra, model));
  }
  return model;
}

absl::StatusOr<ModelConfig> ReadFromGguf(const fs::path& path) {
  ASSIGN_OR_RETURN(const GgufConfig gguf, ReadGgufConfig(path));
  ASSIGN_OR_RETURN(ModelConfig model, ParseConfig(gguf.config, path));
  RETURN_IF_ERROR(AddGenerationConfig(gguf.generation_config, path, model));
  return model;
}

}  // namespace

absl::StatusOr<ModelConfig> ReadModelConfig(const fs::path& model) {
  return IsGgufPath(model) ? ReadFromGguf(model) : ReadFromFolder(model);
}

void AddEosIds(const std::vector<TokenId>& ids, ModelConfig& config) {
  std::set<TokenId> listed(config.eos_ids.begin(), config.eos_ids.end());
  for (const TokenId id : ids) {
    if (id < config.spec.vocab_size && listed.insert(id).second) config.eos_ids.push_back(id);
  }
}

}  // namespace sluice
