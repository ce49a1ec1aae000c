// The input is a GGUF file, which is read for its config, its vocabulary and its tensors.

#include "engine/base/check.h"
#include "engine/base/log.h"
#include "engine/checkpoint/gguf_model.h"
#include "engine/checkpoint/text_files.h"
#include "engine/text/tokenizer.h"
#include "engine/text/utf8.h"
#include "tests/checkpoint/file_bytes.h"
#include "tests/checkpoint/fuzzing.h"
#include "tests/fuzz/fuzzer.h"

namespace sluice::fuzz {
namespace {

namespace gguf = test::gguf;
using test::Counted;
using test::LittleEndian;
using test::U32;

// The fixtures are mostly data, where a mutation changes nothing. Here all tensors share theirs.
class TinyModel {
 public:
  explicit TinyModel(const std::string& architecture) : prefix_(architecture + ".") {
    Text("general.architecture", architecture);
    Setting("block_count", 1).Setting("context_length", 4096).Setting("embedding_length", 8);
    Setting("feed_forward_length", 32).Setting("attention.head_count", 2);
    Real("general.sampling.temp", 0.5).Tensor("token_embd.weight", {32, 8}, /*Q8_0*/ 8);
  }

  TinyModel& Setting(const std::string& key, uint32_t value) {
    return Add(prefix_ + key, gguf::kInt32, U32(value));
  }
  TinyModel& Real(const std::string& key, float value) {
    return Add(key, gguf::kFloat32, LittleEndian(value));
  }
  TinyModel& Text(const std::string& key, const std::string& value) {
    return Add(key, gguf::kString, Counted(value));
  }
  TinyModel& Tensor(const std::string& name, const std::vector<uint64_t>& sizes, uint32_t type) {
    tensors_.push_back(gguf::Tensor(name, sizes, type, 0));
    return *this;
  }

  TinyModel& WithScores() {
    std::string scores = gguf::ArrayOf(gguf::kFloat32, 8);
    std::string types = gguf::ArrayOf(gguf::kInt32, 8);
    for (const int type : {2, 3, 3, 6, 1, 1, 1, 4}) {
      scores += LittleEndian(-static_cast<float>(scores.size()));
      types += U32(type);
    }
    Add("tokenizer.ggml.scores", gguf::kArray, scores);
    Add("tokenizer.ggml.token_type", gguf::kArray, types);
    Texts("tokenizer.ggml.tokens", {"<unk>", "<s>", "</s>", "<0x62>", "▁", "a", "▁a", "<|x|>"});
    return Text("tokenizer.ggml.model", "llama");
  }

  TinyModel& WithMerges(const std::string& style) {
    Texts("tokenizer.ggml.tokens", {"a", "b", "Ġ", "ab", "Ġab", "1", "<|im_end|>", "<|eot_id|>"});
    Texts("tokenizer.ggml.merges", {"a b", "Ġ ab"});
    Add("tokenizer.ggml.eos_token_id", gguf::kInt32, U32(6));
    Add("tokenizer.ggml.add_eos_token", gguf::kBool, "\1");
    Text("tokenizer.chat_template", "{{ messages }}").Text("tokenizer.ggml.pre", style);
    return Text("tokenizer.ggml.model", "gpt2");
  }

  std::string Bytes() const {
    std::string bytes = gguf::Start(tensors_.size(), entries_.size());
    for (const std::string& entry : entries_) bytes += entry;
    for (const std::string& tensor : tensors_) bytes += tensor;
    for (const size_t end = bytes.size() + 320; bytes.size() < end;) {
      bytes += static_cast<char>('0' + bytes.size() % 13);
    }
    return bytes;
  }

 private:
  TinyModel& Add(const std::string& key, gguf::Type type, const std::string& value) {
    entries_.push_back(gguf::Entry(key, type, value));
    return *this;
  }
  void Texts(const std::string& key, const std::vector<std::string>& texts) {
    std::string array = gguf::ArrayOf(gguf::kString, texts.size());
    for (const std::string& text : texts) array += Counted(text);
    Add(key, gguf::kArray, array);
  }

  std::string prefix_;
  std::vector<std::string> entries_;
  std::vector<std::string> tensors_;
};

void CheckText(const TextFiles& text) {
  SLUICE_CHECK(ParseJson(text.tokenizer_json).ok() && ParseJson(text.tokenizer_config_json).ok());
  const auto tokenizer = Tokenizer::FromJson(text.tokenizer_json).value();
  const auto ids = tokenizer->Encode("a ab1 é<|x|></s>", /*add_special_tokens=*/true);
  if (!ids.ok()) return;
  for (const TokenId id : *ids) SLUICE_CHECK(id >= 0 && id < text.tokenizer_size);
  SLUICE_CHECK(IsValidUtf8(tokenizer->Decode(*ids, /*skip_special_tokens=*/false)));
}

// Whether any tensor could be read.
bool ReadWeights(const std::filesystem::path& path) {
  const auto checkpoint = OpenCheckpoint(path);
  return Accepted(checkpoint.status()) &&
         ReadTensors(**checkpoint, GgufModel::Open(path).value().tensors) > 0;
}

}  // namespace

std::vector<std::string> Seeds() {
  return {TinyModel("llama")
              .WithScores()
              .Setting("attention.head_count_kv", 1)
              .Tensor("blk.0.attn_q.weight", {32, 8}, /*Q4_0*/ 2)
              .Tensor("blk.0.attn_k.bias", {4}, /*F16*/ 1)
              .Tensor("rope_freqs.weight", {2}, /*F16*/ 1)
              .Bytes(),
          TinyModel("gptneox")
              .WithMerges("default")
              .Setting("rope.dimension_count", 2)
              .Tensor("blk.0.attn_qkv.weight", {8, 12}, /*BF16*/ 30)
              .Tensor("blk.0.attn_qkv.bias", {12}, /*F32*/ 0)
              .Bytes(),
          TinyModel("qwen3")
              .WithMerges("llama-bpe")
              .Setting("attention.sliding_window", 16)
              .Text("qwen3.rope.scaling.type", "yarn")
              .Real("qwen3.rope.scaling.factor", 4)
              .Real("qwen3.rope.scaling.yarn_beta_fast", 32)
              .Real("qwen3.rope.freq_base", 1e6)
              .Tensor("output.weight", {256, 1}, /*Q4_K*/ 12)
              .Bytes()};
}

std::vector<std::string> Words() {
  std::vector<std::string> words = {gguf::ArrayOf(gguf::kArray, 1), U32(0x7fc00000)};
  for (const char* text :
       {"general.alignment", "split.no", "split.count", "llama.attention.key_length",
        "llama.rope.dimension_count", "llama.rope.scale_linear", "llama.vocab_size",
        "tokenizer.ggml.bos_token_id", "tokenizer.ggml.add_space_prefix",
        "tokenizer.chat_template.tool_use", "[PAD7]", "<|begin_of_text|>", "tekken", "smollm",
        ""}) {
    words.push_back(Counted(text));
  }
  return words;
}

bool Run(std::string_view input) {
  [[maybe_unused]] static const bool quiet = (InitLogging("gguf_fuzzer", "error"), true);
  const std::filesystem::path path = PutFile("model.gguf", input);
  if (!Accepted(GgufMetadata::Read(path).status())) return false;
  const absl::StatusOr<ModelConfig> config = ReadModelConfig(path);
  if (Accepted(config.status())) CheckConfig(*config);
  const absl::StatusOr<TextFiles> text = ReadTextFiles(path);
  if (Accepted(text.status())) CheckText(*text);
  return ReadWeights(path) && config.ok() && text.ok();
}

}  // namespace sluice::fuzz
