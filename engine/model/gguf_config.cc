#include "engine/model/gguf_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "engine/base/limits.h"
#include "engine/base/token.h"
#include "engine/checkpoint/gguf_model.h"
#include "engine/model/families.h"

namespace sluice {
namespace {

using Architecture = GgufArchitecture;

// A key in GGUF and in transformers.
struct KeyPair {
  const char* gguf;
  const char* json;
};

constexpr std::array kSizes = {KeyPair{"block_count", "num_hidden_layers"},
                               KeyPair{"embedding_length", "hidden_size"},
                               KeyPair{"feed_forward_length", "intermediate_size"},
                               KeyPair{"attention.head_count", "num_attention_heads"},
                               KeyPair{"context_length", "max_position_embeddings"}};

constexpr std::array kYarnKeys = {
    KeyPair{"rope.scaling.original_context_length", "original_max_position_embeddings"},
    KeyPair{"rope.scaling.yarn_beta_fast", "beta_fast"},
    KeyPair{"rope.scaling.yarn_beta_slow", "beta_slow"},
    KeyPair{"rope.scaling.yarn_truncate", "truncate"}};

constexpr std::array kSamplingKeys = {
    KeyPair{"general.sampling.temp", "temperature"}, KeyPair{"general.sampling.top_k", "top_k"},
    KeyPair{"general.sampling.top_p", "top_p"}, KeyPair{"general.sampling.min_p", "min_p"},
    KeyPair{"general.sampling.penalty_repeat", "repetition_penalty"}};

void CopyIfPresent(const GgufMetadata& metadata, const std::string& key, const char* json_key,
                   Json& object) {
  if (const Json* value = metadata.Find(key)) object[json_key] = *value;
}

// Absent, or no number, gives `fallback`.
double NumberOr(const GgufModel& model, const char* suffix, double fallback) {
  const Json* value = model.metadata.Find(model.Key(suffix));
  return value != nullptr && value->is_number() ? value->get<double>() : fallback;
}

// Settings that the decoder does not have, and that a file may state only with a neutral value.
absl::Status CheckSupported(const GgufModel& model, int64_t head_dim) {
  struct Neutral {
    const char* suffix;
    Json value;
    const char* feature;
  };
  for (const auto& [suffix, neutral, feature] : {
           Neutral{"expert_count", 0, "mixtures of experts"},
           Neutral{"attention.causal", true, "models that attend to later tokens"},
           Neutral{"attention.value_length", head_dim, "values of another size than keys"},
           Neutral{"attention.sliding_window_pattern", 0, "patterns of sliding windows"},
           Neutral{"rope.scaling.attn_factor", 1, "such variants of RoPE"},
           Neutral{"rope.scaling.yarn_ext_factor", 1, "such variants of YaRN"},
           Neutral{"rope.scaling.yarn_log_multiplier", 0, "such variants of YaRN"},
       }) {
    const Json* value = model.metadata.Find(model.Key(suffix));
    if (value == nullptr || *value == neutral) continue;
    return absl::UnimplementedError(Message(model.metadata.path().string(), ": ", model.Key(suffix),
                                            " is ", DumpJson(*value), ", but ", feature,
                                            " are not supported."));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> ReadHeadDim(const GgufModel& model) {
  const GgufMetadata& metadata = model.metadata;
  ASSIGN_OR_RETURN(const int64_t hidden, metadata.Integer(model.Key("embedding_length")));
  ASSIGN_OR_RETURN(const int64_t heads, metadata.Integer(model.Key("attention.head_count")));
  return metadata.Integer(model.Key("attention.key_length"), hidden / std::max<int64_t>(heads, 1));
}

// The embedding's rows, which may outnumber the tokens.
absl::StatusOr<int64_t> ReadVocabularySize(const GgufModel& model) {
  const auto embedding = model.tensors.find("token_embd.weight");
  if (embedding != model.tensors.end()) return embedding->second.shape.front();
  const Json* tokens = model.metadata.Find("tokenizer.ggml.tokens");
  return model.metadata.Integer(model.Key("vocab_size"),
                                tokens ? std::optional(std::ssize(*tokens)) : std::nullopt);
}

absl::Status AddRopeScaling(const GgufModel& model, Json& rope) {
  const double factor =
      NumberOr(model, "rope.scaling.factor", NumberOr(model, "rope.scale_linear", 0));
  ASSIGN_OR_RETURN(const std::string type,
                   model.metadata.String(model.Key("rope.scaling.type"), "linear"));
  const bool unscaled = type == "none" || (type == "linear" && (factor == 0 || factor == 1));
  rope["rope_type"] = unscaled ? "default" : type;
  if (unscaled) return absl::OkStatus();
  rope["factor"] = factor;
  if (type != "yarn") return absl::OkStatus();
  CopyIfPresent(model.metadata, model.Key("context_length"), "original_max_position_embeddings",
                rope);
  for (const auto& [gguf, json] : kYarnKeys) {
    CopyIfPresent(model.metadata, model.Key(gguf), json, rope);
  }
  // The converter also puts `attn_factor` under this key: a correction below 1, which transformers
  // ignores.
  if (const double attention = NumberOr(model, "rope.scaling.yarn_attn_factor", 0);
      attention >= 1) {
    rope["attention_factor"] = attention;
  }
  return absl::OkStatus();
}

absl::Status AddRopeDivisors(const GgufModel& model, int64_t rotated, Json& rope) {
  const auto found = model.tensors.find(kGgufRopeDivisors);
  if (found == model.tensors.end()) return absl::OkStatus();
  const StoredTensor& tensor = found->second;
  if (!tensor.file->Holds(tensor.offset, tensor.bytes)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const MatrixSource source,
                   model.Rows(kGgufRopeDivisors, {std::min<int64_t>(rotated, kMaxHeadDim) / 2}));
  std::vector<std::byte> stored(source.row_bytes());
  RETURN_IF_ERROR(source.read(0, 1, stored.data()));
  std::vector<float> divisors(source.cols);
  DecodeFloats(source.dtype, stored.data(), divisors.size(), divisors.data());
  rope["frequency_divisors"] = divisors;
  return absl::OkStatus();
}

// transformers rounds the product with the head's size down, so the quotient must not fall short.
double RotatedShare(double rotated, double head_dim) {
  const double share = rotated / head_dim;
  return share * head_dim < rotated ? std::nextafter(share, 2) : share;
}

absl::StatusOr<Json> ReadRope(const GgufModel& model, int64_t head_dim) {
  Json rope = {{"rope_theta", 10'000.0}};
  CopyIfPresent(model.metadata, model.Key("rope.freq_base"), "rope_theta", rope);
  ASSIGN_OR_RETURN(const int64_t rotated,
                   model.metadata.Integer(model.Key("rope.dimension_count"), head_dim));
  if (rotated != head_dim || model.architecture == Architecture::kGptNeoX) {
    rope["partial_rotary_factor"] =
        RotatedShare(static_cast<double>(rotated), static_cast<double>(head_dim));
  }
  RETURN_IF_ERROR(AddRopeScaling(model, rope));
  RETURN_IF_ERROR(AddRopeDivisors(model, rotated, rope));
  return rope;
}

void NameFamily(const char* architecture, const char* model_type, Json& config) {
  config["architectures"] = Json::array({architecture});
  config["model_type"] = model_type;
}

void AddNeoXSettings(const GgufModel& model, Json& config) {
  NameFamily("GPTNeoXForCausalLM", "gpt_neox", config);
  const GgufMetadata& metadata = model.metadata;
  CopyIfPresent(metadata, model.Key("attention.layer_norm_epsilon"), "layer_norm_eps", config);
  CopyIfPresent(metadata, model.Key("use_parallel_residual"), "use_parallel_residual", config);
  config["attention_bias"] = model.tensors.contains("blk.0.attn_qkv.bias");
  config["hidden_act"] = "gelu";  // The file does not say which GELU; this is Pythia's.
}

absl::Status AddLlamaLikeSettings(const GgufModel& model, int64_t head_dim, Json& config) {
  const GgufMetadata& metadata = model.metadata;
  config["num_key_value_heads"] = Json(config["num_attention_heads"]);
  CopyIfPresent(metadata, model.Key("attention.head_count_kv"), "num_key_value_heads", config);
  CopyIfPresent(metadata, model.Key("attention.layer_norm_rms_epsilon"), "rms_norm_eps", config);
  config["head_dim"] = head_dim;
  config["hidden_act"] = "silu";
  config["attention_bias"] =
      model.tensors.contains("blk.0.attn_output.bias") ||
      (model.architecture != Architecture::kQwen2 && model.tensors.contains("blk.0.attn_q.bias"));
  ASSIGN_OR_RETURN(const int64_t window,
                   metadata.Integer(model.Key("attention.sliding_window"), 0));
  if (window != 0) config["sliding_window"] = window;
  if (model.architecture == Architecture::kLlama) {
    NameFamily(window != 0 ? "MistralForCausalLM" : "LlamaForCausalLM",
               window != 0 ? "mistral" : "llama", config);
    config["mlp_bias"] = model.tensors.contains("blk.0.ffn_up.bias");
    return absl::OkStatus();
  }
  const bool qwen2 = model.architecture == Architecture::kQwen2;
  NameFamily(qwen2 ? "Qwen2ForCausalLM" : "Qwen3ForCausalLM", qwen2 ? "qwen2" : "qwen3", config);
  config["use_sliding_window"] = window != 0;
  if (window != 0) config["max_window_layers"] = 0;
  return absl::OkStatus();
}

absl::StatusOr<Json> ReadConfig(const GgufModel& model) {
  Json config = Json::object();
  for (const auto& [gguf, json] : kSizes) {
    ASSIGN_OR_RETURN(config[json], model.metadata.Integer(model.Key(gguf)));
  }
  ASSIGN_OR_RETURN(const int64_t head_dim, ReadHeadDim(model));
  RETURN_IF_ERROR(CheckSupported(model, head_dim));
  ASSIGN_OR_RETURN(config["vocab_size"], ReadVocabularySize(model));
  ASSIGN_OR_RETURN(config["rope_parameters"], ReadRope(model, head_dim));
  config["tie_word_embeddings"] = !model.tensors.contains("output.weight");
  const bool bfloat16 = std::ranges::any_of(model.tensors, [](const auto& entry) {
    return entry.second.shape.size() == 2 && entry.second.type == "BF16";
  });
  config["dtype"] = bfloat16 ? "bfloat16" : "float16";
  if (model.architecture == Architecture::kGptNeoX) {
    AddNeoXSettings(model, config);
  } else {
    RETURN_IF_ERROR(AddLlamaLikeSettings(model, head_dim, config));
  }
  return config;
}

absl::StatusOr<Json> ReadGenerationConfig(const GgufMetadata& metadata) {
  Json generation = Json::object();
  for (const auto& [gguf, json] : kSamplingKeys) CopyIfPresent(metadata, gguf, json, generation);
  // The ends of a text, of a turn and of a message that awaits a tool.
  for (const char* end : {"eos", "eot", "eom"}) {
    ASSIGN_OR_RETURN(const int64_t id,
                     metadata.Integer(Message("tokenizer.ggml.", end, "_token_id"), -1));
    if (id >= 0 && id <= std::numeric_limits<TokenId>::max()) {
      generation["eos_token_id"].push_back(id);
    }
  }
  return generation;
}

}  // namespace

absl::StatusOr<GgufConfig> ReadGgufConfig(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const GgufModel model, GgufModel::Open(path));
  GgufConfig result;
  ASSIGN_OR_RETURN(result.config, ReadConfig(model));
  ASSIGN_OR_RETURN(result.generation_config, ReadGenerationConfig(model.metadata));
  return result;
}

}  // namespace sluice
