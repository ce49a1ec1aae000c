// One layer of Llama-3.1-405B in FP8, where an offset of 32 bits would show. One rank has tables of
// 4.2 GB and a KV pool of 8.5 GiB. Eight ranks have an eighth of each, and so are the witness.

#include <gtest/gtest.h>

#include <cmath>
#include <iostream>

#include "engine/base/random.h"
#include "engine/loaded_model.h"
#include "tests/support/test_files.h"

namespace sluice::test {
namespace {

constexpr int kVocabulary = 128256;
constexpr int kIntermediate = 53248;
constexpr const char* kConfig = R"({
  "model_type": "llama", "dtype": "bfloat16", "num_hidden_layers": 1, "hidden_size": 16384,
  "intermediate_size": 53248, "num_attention_heads": 128, "num_key_value_heads": 8,
  "vocab_size": 128256, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
  "rope_theta": 500000.0,
  "rope_scaling": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0,
                   "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}})";

constexpr uint64_t kGibibyte = 1 << 30;
constexpr int kBlocksInGibibyte = kGibibyte / (sizeof(float) * kBlockTokens * 2 * 8 * 128);
constexpr int kBlocks = 17 * kBlocksInGibibyte / 2;
constexpr int kPromptTokens = 20;
constexpr int kNewTokens = 3;

struct Sequence {
  Request request;
  std::vector<BlockId> blocks;
};

// One sequence has the pool's last blocks. The others lie 2, 4 and 8 GiB before it, where it would
// land if an offset wrapped around.
std::vector<Sequence> Sequences() {
  std::vector<Sequence> sequences;
  for (const int gibibytes : {0, 2, 4, 8}) {
    const int last = kBlocks - 1 - gibibytes * kBlocksInGibibyte;
    Request request = {.sampling = {.temperature = 0}, .logprobs = 0, .prompt_logprobs = 0};
    for (int i = 0; i < kPromptTokens; ++i) {
      const auto random = static_cast<TokenId>(Mix64(100 * gibibytes + i) % kVocabulary);
      request.prompt.push_back(i % 7 == 5 ? kVocabulary - 1 : random);
    }
    sequences.push_back({std::move(request), {last - 1, last}});
  }
  return sequences;
}

// The scores of the prompts and of the greedy tokens that follow them. The steps go straight to the
// executor, as the scheduler would reach these blocks only after a million tokens.
std::vector<ScoredToken> Answers(Executor& executor) {
  std::vector<Sequence> sequences = Sequences();
  std::vector<ScoredToken> answers;
  for (int step = 0; step < kNewTokens; ++step) {
    const int end = kPromptTokens + step;
    StepPlan plan;
    for (const auto& [request, blocks] : sequences) {
      plan.items.push_back({.slot = static_cast<int>(plan.items.size()),
                            .request = &request,
                            .blocks = blocks,
                            .begin = step == 0 ? 0 : end - 1,
                            .end = end,
                            .score_end = step == 0 ? end - 1 : 0,
                            .samples = 1});
    }
    const StepResult result = executor.Wait(executor.Submit(plan)).value();
    const size_t rows_each = result.rows.size() / sequences.size();
    for (size_t row = 0; row < result.rows.size(); ++row) {
      answers.push_back(result.rows[row].value());
      if ((row + 1) % rows_each > 0) continue;
      sequences[row / rows_each].request.output.push_back(answers.back().id);
    }
  }
  return answers;
}

std::vector<ScoredToken> AnswersOn(int ranks) {
  const TempDir model;
  WriteFile(model.path() / "config.json", kConfig);
  const LoadedModel loaded = LoadModel(model.path(), {.load_format = "dummy",
                                                      .quantization = "fp8",
                                                      .device = "cpu",
                                                      .tensor_parallel_size = ranks,
                                                      .kv_cache_tokens = kBlocks * kBlockTokens,
                                                      .max_num_batched_tokens = 128})
                                 .value();
  std::cout << loaded.info.device << ": " << DescribeMemory(loaded.info) << '\n';
  EXPECT_GT(loaded.info.kv_bytes, 8 * kGibibyte);
  return Answers(*loaded.executor);
}

TEST(Llama405BLayerTest, EightRanksAnswerAsOneDoes) {
  // Logits are near 1, and ranks change only the order of sums. Each of a chain's additions errs by
  // at most 2^-24 of its value, at random, and eight such chains are allowed for.
  const double tolerance = 8 * std::sqrt(kIntermediate) * 0x1p-24;
  const std::vector<ScoredToken> one = AnswersOn(1);
  const std::vector<ScoredToken> eight = AnswersOn(8);
  ASSERT_EQ(one.size(), 4 * (kPromptTokens - 1 + kNewTokens));
  ASSERT_EQ(eight.size(), one.size());
  float largest = 0;
  for (size_t i = 0; i < one.size(); ++i) {
    EXPECT_EQ(one[i].id, eight[i].id) << "row " << i;
    EXPECT_NEAR(one[i].logprob, eight[i].logprob, tolerance) << "row " << i;
    largest = std::max(largest, std::abs(one[i].logprob - eight[i].logprob));
  }
  std::cout << one.size() << " log-probabilities differ by at most " << largest << " of "
            << tolerance << '\n';
}

}  // namespace
}  // namespace sluice::test
