#include "engine/model/quantization_config.h"

#include <array>
#include <limits>

#include "absl/strings/str_join.h"
#include "engine/base/files.h"
#include "engine/base/status.h"
#include "engine/model/config_reader.h"

namespace sluice {
namespace {

constexpr double kLargestFloat = std::numeric_limits<float>::max();

void AddIgnored(const ConfigReader& section, const std::string& key, QuantizationConfig& config) {
  const std::vector<std::string> names = section.Strings(key, "module names");
  config.ignored.insert(config.ignored.end(), names.begin(), names.end());
}

void UseBlocks(const ConfigReader& section, const std::string& key, Quantization& quantization) {
  const Json* size = section.Find(key);
  const Json supported = Json::array({kFp8BlockColumns, kFp8BlockColumns});
  if (size == nullptr || (*size != supported && *size != "128x128")) {
    section.Refuse(key, "only blocks of 128 by 128 are supported");
  }
  quantization.encoding = Encoding::kFp8Blocks;
  quantization.fp8_activations = false;
}

// INT8, INT4 and FP4 go by the same method's name.
void RequireFp8(const ConfigReader& numbers) {
  const std::string only = "of compressed-tensors only FP8 is supported, which has ";
  if (numbers.String("type", "int") != "float") numbers.Refuse("type", only + R"(type "float")");
  if (numbers.Integer("num_bits", 1, 64, 8) != 8) numbers.Refuse("num_bits", only + "8 bits");
  if (!numbers.Bool("symmetric", true)) numbers.Refuse("symmetric", only + "no zero point");
}

void ReadConfigGroup(const ConfigReader& group, Quantization& quantization) {
  // A group without weights describes the KV cache, whose type is a flag's to choose.
  const std::optional<ConfigReader> weights = group.Object("weights");
  if (!weights) return;
  RequireFp8(*weights);
  if (const std::string strategy = weights->String("strategy", "tensor"); strategy == "block") {
    UseBlocks(*weights, "block_structure", quantization);
  } else if (strategy != "channel" && strategy != "tensor") {
    weights->Refuse("strategy", "the supported strategies are: channel, tensor, block");
  }
  if (const std::optional<ConfigReader> inputs = group.Object("input_activations")) {
    RequireFp8(*inputs);
  } else {
    quantization.fp8_activations = false;
  }
}

void ReadCompressedTensors(const ConfigReader& section, QuantizationConfig& config) {
  if (const std::optional<ConfigReader> sparsity = section.Object("sparsity_config");
      sparsity && sparsity->String("format", "dense") != "dense") {
    sparsity->Refuse("format", R"(only "dense" is supported)");
  }
  if (section.Object("transform_config")) {
    section.Refuse("transform_config", "rotated weights are not supported");
  }
  AddIgnored(section, "ignore", config);
  const std::optional<ConfigReader> groups = section.Object("config_groups");
  if (!groups) return;
  config.quantization = {.encoding = Encoding::kFp8, .fp8_activations = true};
  for (const ConfigReader& group : groups->Objects()) ReadConfigGroup(group, config.quantization);
}

void ReadFp8(const ConfigReader& section, QuantizationConfig& config) {
  config.quantization = {.encoding = Encoding::kFp8, .fp8_activations = true};
  if (section.String("fmt", "e4m3") != "e4m3") {
    section.Refuse("fmt", R"(only "e4m3" is supported)");
  }
  if (section.Has("weight_block_size")) {
    UseBlocks(section, "weight_block_size", config.quantization);
  }
  AddIgnored(section, "ignored_layers", config);
  AddIgnored(section, "modules_to_not_convert", config);
}

void ReadFbgemmFp8(const ConfigReader& section, QuantizationConfig& config) {
  const double limit = section.Number("activation_scale_ub", 1e-3, kLargestFloat, 1200);
  config.quantization = {.encoding = Encoding::kFp8,
                         .fp8_activations = true,
                         .activation_limit = static_cast<float>(limit)};
  AddIgnored(section, "modules_to_not_convert", config);
}

void ReadModelOpt(const ConfigReader& section, QuantizationConfig& config) {
  if (const std::string algorithm = section.String("quant_algo", "");
      algorithm != "FP8" && algorithm != "FP8_PER_CHANNEL_PER_TOKEN") {
    section.Refuse("quant_algo",
                   "of ModelOpt only FP8 and FP8_PER_CHANNEL_PER_TOKEN are supported");
  }
  config.quantization = {.encoding = Encoding::kFp8, .fp8_activations = true};
  AddIgnored(section, "exclude_modules", config);
  AddIgnored(section, "ignore", config);
}

void ReadBitsAndBytes(const ConfigReader& section, QuantizationConfig& config) {
  if (!section.Bool("load_in_8bit", false)) {
    section.Refuse(
        section.Bool("load_in_4bit", false) ? "load_in_4bit" : "load_in_8bit",
        "of bitsandbytes only 8-bit LLM.int8() is supported. For 4 bits, take a GGUF file");
  }
  const double threshold = section.Number("llm_int8_threshold", 0, kLargestFloat, 6);
  config.quantization = {.encoding = Encoding::kInt8,
                         .outlier_threshold = static_cast<float>(threshold)};
  AddIgnored(section, "llm_int8_skip_modules", config);
}

struct Method {
  const char* name;
  void (*read)(const ConfigReader& section, QuantizationConfig& config);
};

constexpr std::array kMethods = {Method{"compressed-tensors", ReadCompressedTensors},
                                 Method{"fp8", ReadFp8}, Method{"fbgemm_fp8", ReadFbgemmFp8},
                                 Method{"modelopt", ReadModelOpt},
                                 Method{"bitsandbytes", ReadBitsAndBytes}};

QuantizationConfig ReadSection(const ConfigReader& section, const std::string& implied_method) {
  QuantizationConfig config = {.method = section.String("quant_method", implied_method)};
  std::vector<std::string> supported;
  for (const Method& method : kMethods) {
    if (config.method == method.name) {
      method.read(section, config);
      return config;
    }
    supported.emplace_back(method.name);
  }
  section.Refuse("quant_method", "the supported methods are: " + absl::StrJoin(supported, ", ") +
                                     ". Take a model in FP8, LLM.int8(), GGUF or floats");
  return config;
}

absl::StatusOr<QuantizationConfig> ReadModelOptFile(const std::filesystem::path& path) {
  if (!NameExists(path)) return QuantizationConfig();
  ASSIGN_OR_RETURN(const Json json, ReadJsonFile(path));
  absl::Status status;
  const ConfigReader file(json, path.string() + ": ", status);
  const ConfigReader section = file.Object("quantization").value_or(file);
  // ModelOpt leaves the algorithm out where it has quantized the KV cache alone.
  QuantizationConfig config;
  if (section.Has("quant_algo")) config = ReadSection(section, "modelopt");
  RETURN_IF_ERROR(status);
  return config;
}

}  // namespace

absl::StatusOr<QuantizationConfig> ReadQuantizationConfig(const Json& config,
                                                          const std::filesystem::path& path) {
  absl::Status status;
  const ConfigReader file(config, path.string() + ": ", status);
  // Early releases of compressed-tensors wrote the second key.
  for (const char* key : {"quantization_config", "compression_config"}) {
    const std::optional<ConfigReader> section = file.Object(key);
    RETURN_IF_ERROR(status);
    if (!section) continue;
    // Early releases of transformers knew one method, and did not name it.
    QuantizationConfig declared =
        ReadSection(*section, section->Has("load_in_8bit") ? "bitsandbytes" : "");
    RETURN_IF_ERROR(status);
    return declared;
  }
  return ReadModelOptFile(path.parent_path() / "hf_quant_config.json");
}

}  // namespace sluice
