// In the deterministic mode speculative decoding gives the bits of plain decoding.

#include "tests/cuda/gpu_engine.h"
#include "tests/cuda/gpu_ranks.h"
#include "tests/engine/parallel_models.h"
#include "tests/engine/speculation_cases.h"
#include "tests/support/test_files.h"

namespace sluice::test {
namespace {

// Alone, drafts fit the recorded decodes of eight sequences. Together they do not.
SchedulerStats ExpectPlainAnswers(const GpuCase& gpu, const std::filesystem::path& model,
                                  const std::filesystem::path& draft, int prompt_tokens,
                                  EngineOptions options = {}) {
  options.max_num_seqs = 8;
  const int max_tokens = gpu.emulated() ? 12 : 60;
  const std::vector<Request> requests = {GuessableRequest(prompt_tokens, max_tokens, 0),
                                         GuessableRequest(12, max_tokens, 2)};
  const std::vector<Update> plain =
      GenerateTogether(*StartOnGpu(gpu, model, Plain(options)), requests);
  const auto engine = StartOnGpu(gpu, model, Speculating(draft, options));
  const std::vector<Update> together = GenerateTogether(*engine, requests);
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(plain[i].tokens.size(), max_tokens) << plain[i].error;
    EXPECT_TRUE(SameAnswer(together[i], plain[i])) << i;
  }
  EXPECT_TRUE(SameAnswer(Generate(*engine, requests[0]), plain[0]));
  EXPECT_GT(engine->stats().accepted_tokens, 0);
  return engine->stats();
}

class SpeculationTest : public GpuTest {
 protected:
  // With 250, drafts cross from the first segment of attention into the second.
  int PromptTokens() const {
    return emulated() && GetParam().options.dtype != DType::kBFloat16 ? 20 : 250;
  }
};

TEST_P(SpeculationTest, ByLookup) {
  const SchedulerStats stats =
      ExpectPlainAnswers(GetParam(), TinyModel("head64-bf16"), "", PromptTokens());
  EXPECT_LT(stats.accepted_tokens, stats.draft_tokens);
}

TEST_P(SpeculationTest, ByAnotherModel) {
  const SchedulerStats stats =
      ExpectPlainAnswers(GetParam(), TinyModel("head64-bf16"), TinyModel(), emulated() ? 20 : 250);
  EXPECT_LT(stats.accepted_tokens, stats.draft_tokens);
}

TEST_P(SpeculationTest, AModelAcceptsAllOfItsOwnDrafts) {
  if (!emulated() && RealModelPath()) {
    const SchedulerStats real =
        ExpectPlainAnswers(GetParam(), *RealModelPath(), *RealModelPath(), 1018);
    EXPECT_EQ(real.accepted_tokens, real.draft_tokens);
  }
  const SchedulerStats stats = ExpectPlainAnswers(GetParam(), TinyModel(), TinyModel(), 20);
  EXPECT_EQ(stats.accepted_tokens, stats.draft_tokens);
}

SLUICE_INSTANTIATE_ON_GPUS(SpeculationTest, DeterministicGpuCases);

using ParallelSpeculationTest = RanksTest;

TEST_P(ParallelSpeculationTest, TwoRanksWithADraftModel) {
  if (RankCounts({2}).empty()) GTEST_SKIP() << "needs 2 GPUs";
  const ParallelModel model = {"llama"};
  ExpectPlainAnswers(GetParam(), model.path(), model.path(), 20, model.Options(2));
}

std::vector<GpuCase> DeterministicRankCases(Hardware hardware) {
  return BothWaysOfJoining({DeterministicGpuCases(hardware).front()});
}

SLUICE_INSTANTIATE_ON_GPUS(ParallelSpeculationTest, DeterministicRankCases);

}  // namespace
}  // namespace sluice::test
