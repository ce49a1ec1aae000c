// The input is a model's folder: the parts below, with a separator between them. The header gets
// its length from here, so that an edit of its JSON does not spoil the file. An input without a
// separator is a whole safetensors file.

#include "absl/strings/str_split.h"
#include "engine/base/check.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/weight_files.h"
#include "tests/checkpoint/file_bytes.h"
#include "tests/checkpoint/fuzzing.h"
#include "tests/fuzz/fuzzer.h"

namespace sluice::fuzz {
namespace {

enum Part { kConfig, kGenerationConfig, kModelOptConfig, kIndex, kHeader, kData, kParts };

constexpr const char* kSeparator = "\n==\n";
constexpr const char* kShard = "a.safetensors";

constexpr const char* kTensors =
    R"({"__metadata__":{"format":"pt"},)"
    R"("n.weight":{"dtype":"BF16","shape":[4],"data_offsets":[0,8]},)"
    R"("f.weight":{"dtype":"F8_E4M3","shape":[2,4],"data_offsets":[8,16]},)"
    R"("f.weight_scale":{"dtype":"F32","shape":[1,1],"data_offsets":[16,20]},)"
    R"("i.weight":{"dtype":"I8","shape":[2,4],"data_offsets":[20,28]},)"
    R"("i.SCB":{"dtype":"F16","shape":[2],"data_offsets":[28,32]},)"
    R"("i.weight_format":{"dtype":"U8","shape":[],"data_offsets":[32,33]}})";
constexpr const char* kValues = "0123456789abcdefghijklmnopqrstuv";

std::string Data() { return std::string(kValues) + '\0'; }

std::string Compact(const std::string& fixture) {
  return DumpJson(ParseJson(FixtureBytes(fixture)).value());
}

// Whether any tensor could be read.
bool ReadWeights() {
  const auto checkpoint = OpenCheckpoint(ModelFolder());
  if (!Accepted(checkpoint.status())) return false;
  const std::set<std::string> files = WeightFileNames(ModelFolder()).value();
  StoredTensors stored;
  for (const std::string& name : files) {
    SLUICE_CHECK(!name.starts_with('/') && !name.starts_with("../"));
    stored.merge(ReadSafetensors(JoinedFile::Open({ModelFolder() / name}).value()).value());
  }
  return ReadTensors(**checkpoint, stored) > 0;
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds = {test::Counted(kTensors) + Data()};
  const auto add = [&](const std::string& folder, const std::string& generation,
                       const std::string& model_opt, const std::string& index) {
    std::string& seed = seeds.emplace_back(Compact(folder + "/config.json"));
    for (const std::string& part : {generation, model_opt, index, std::string(kTensors), Data()}) {
      seed += kSeparator + part;
    }
  };
  for (const char* folder :
       {"models/llama3-rope-f16", "models/mistral-bf16/alternating", "models/mistral-bf16/linear",
        "models/qwen3-bf16/windowed-yarn", "models/neox-f16/yarn", "quantized/fp8-block",
        "quantized/fp8-dynamic", "quantized/int8"}) {
    add(folder, "", "", "");
  }
  add("models/qwen2-bf16", Compact("gguf/llama/generation_config.json"),
      R"({"quantization":{"quant_algo":"FP8","exclude_modules":["lm_head"]}})",
      Message(R"({"weight_map":{"n.weight":")", kShard, R"("}})"));
  return seeds;
}

std::vector<std::string> Words() {
  std::vector<std::string> words = {
      kSeparator, "null",    "true",    "[]",        "{}",
      "0",        "1e300",   "1e-300",  "0.5",       "NaN",
      "Infinity", "../",     "[1,128]", "\"1x128\"", ".weight_scale_inv",
      ".qweight", "\xff\xfe"};
  for (const char* key : {"rope_scaling",
                          "rope_theta",
                          "factor",
                          "beta_fast",
                          "beta_slow",
                          "mscale",
                          "mscale_all_dim",
                          "attention_factor",
                          "truncate",
                          "frequency_divisors",
                          "partial_rotary_factor",
                          "head_dim",
                          "full_attention",
                          "sliding_window",
                          "eos_token_id",
                          "weight_block_size",
                          "fp8",
                          "fbgemm_fp8",
                          "modelopt",
                          "compression_config",
                          "sparsity_config"}) {
    words.push_back(Message('"', key, '"'));
    words.push_back(Message('"', key, "\":2,"));
  }
  return words;
}

bool Run(std::string_view input) {
  std::vector<std::string> parts =
      absl::StrSplit(std::string(input), absl::MaxSplits(kSeparator, kParts - 1));
  const bool bare = parts.size() <= 1;
  if (bare) parts.clear();
  parts.resize(kParts);
  PutFile("config.json", parts[kConfig]);
  PutFile("generation_config.json", parts[kGenerationConfig]);
  PutFile("hf_quant_config.json", parts[kModelOptConfig]);
  PutFile("model.safetensors.index.json", parts[kIndex]);
  const std::string file = bare ? std::string(input) : test::Counted(parts[kHeader]) + parts[kData];
  PutFile("model.safetensors", parts[kIndex].empty() ? file : "");
  PutFile(kShard, parts[kIndex].empty() ? "" : file);

  const absl::StatusOr<ModelConfig> config = ReadModelConfig(ModelFolder());
  if (Accepted(config.status())) CheckConfig(*config);
  return ReadWeights() && (bare || config.ok());
}

}  // namespace sluice::fuzz
