#include "engine/model/gguf_config.h"

#include "engine/checkpoint/gguf_header.h"
#include "engine/model/model_config.h"
#include "tests/checkpoint/tensors.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

fs::path Gguf(const std::string& name) { return FixturePath("gguf/" + name); }

TEST(GgufConfigTest, EachFamilyHasTheConfigThatItWasConvertedFrom) {
  for (const std::string family : {"llama", "qwen2", "qwen3", "gptneox"}) {
    SCOPED_TRACE(family);
    ASSERT_OK_AND_ASSIGN(const ModelConfig original, ReadModelConfig(Gguf(family)));
    ASSERT_OK_AND_ASSIGN(ModelConfig gguf, ReadModelConfig(Gguf(family + "/model.gguf")));
    // llama3's divisors come from a dozen float32 operations, each of which may round by half a
    // unit, and the blend between the bands magnifies that by up to the factor, 8.
    const std::vector<float>& frequencies = original.spec.rope_frequencies;
    ASSERT_EQ(gguf.spec.rope_frequencies.size(), frequencies.size());
    for (size_t i = 0; i < frequencies.size(); ++i) {
      const float tolerance = family == "llama" ? 12 * 8 * 0x1p-24F * frequencies[i] : 0;
      EXPECT_NEAR(gguf.spec.rope_frequencies[i], frequencies[i], tolerance);
    }
    gguf.spec.rope_frequencies = frequencies;
    EXPECT_EQ(gguf.spec.Identity(), original.spec.Identity());
    EXPECT_EQ(gguf.spec.max_positions, original.spec.max_positions);
    EXPECT_EQ(gguf.spec.MatrixParameters(), original.spec.MatrixParameters());
    EXPECT_EQ(gguf.dtype, original.dtype);
    EXPECT_EQ(gguf.eos_ids, original.eos_ids);
    EXPECT_EQ(gguf.defaults.temperature, 0.75F);
    EXPECT_EQ(gguf.defaults.top_k, 20);
    EXPECT_EQ(gguf.defaults.top_p, 0.875F);
  }
}

TEST(GgufConfigTest, TheOutputOfAnyPartUntiesTheEmbeddings) {
  ASSERT_OK_AND_ASSIGN(const GgufConfig whole, ReadGgufConfig(Gguf("llama/model.gguf")));
  ASSERT_OK_AND_ASSIGN(const GgufConfig split,
                       ReadGgufConfig(Gguf("split/tiny-00001-of-00003.gguf")));
  EXPECT_EQ(split.config, whole.config);
  EXPECT_EQ(split.config["tie_word_embeddings"], false);
}

TEST(GgufConfigTest, ASlidingWindowMakesItMistral) {
  ASSERT_OK_AND_ASSIGN(const GgufConfig gguf, ReadGgufConfig(Gguf("window.gguf")));
  EXPECT_EQ(gguf.config["model_type"], "mistral");
  EXPECT_EQ(gguf.config["sliding_window"], 48);
}

TEST(GgufConfigTest, ReadsTheOldKeyForLinearScaling) {
  ASSERT_OK_AND_ASSIGN(const GgufConfig gguf, ReadGgufConfig(Gguf("old-linear.gguf")));
  EXPECT_EQ(gguf.config["rope_parameters"],
            ParseJson(R"({"rope_theta": 10000, "rope_type": "linear", "factor": 4})").value());
}

TEST(GgufConfigTest, TheEndOfATurnStopsToo) {
  ASSERT_OK_AND_ASSIGN(const ModelConfig config, ReadModelConfig(Gguf("ends.gguf")));
  EXPECT_THAT(config.eos_ids, ElementsAre(2, 9));
}

TEST(GgufConfigTest, WhatIsUnsupportedIsNamed) {
  EXPECT_THAT(ReadModelConfig(Gguf("experts.gguf")), FailsWith("llama.expert_count is 8"));
  EXPECT_THAT(ReadModelConfig(Gguf("longrope.gguf")), FailsWith(R"(is "longrope")"));
}

TEST(GgufConfigTest, TheHeaderAloneServesConfigAndDummyWeights) {
  const FixtureCopy model("gguf/llama");
  const fs::path path = model.path() / "model.gguf";
  fs::resize_file(path, ReadGgufHeader(path)->data_start);
  ASSERT_OK_AND_ASSIGN(const ModelConfig config, ReadModelConfig(path));
  EXPECT_EQ(config.spec.kv_heads, 2);
  ASSERT_OK(NewDummyGguf(path));
  EXPECT_THAT(OpenCheckpoint(path), FailsWith("is cut short"));
}

TEST(GgufConfigTest, APublishedHeaderGivesThePublishedSize) {
  const auto path = SharedDataPath("vocab/ggml-vocab-llama-spm.gguf");
  const auto folder = SharedDataPath("configs/Llama-2-7b-hf");
  if (!path || !folder) GTEST_SKIP() << "the reference data is absent";
  ASSERT_OK_AND_ASSIGN(const GgufConfig gguf, ReadGgufConfig(*path));
  const Json published = LoadJson(*folder / "config.json");
  for (const char* key : {"architectures", "hidden_size", "intermediate_size", "num_hidden_layers",
                          "num_attention_heads", "num_key_value_heads", "vocab_size"}) {
    EXPECT_EQ(gguf.config[key], published[key]) << key;
  }
}

}  // namespace
}  // namespace sluice::test
