// Speculative decoding gives the bits of plain decoding.

#include <gmock/gmock.h>

#include "tests/engine/model_copy.h"
#include "tests/engine/speculation_cases.h"
#include "tests/engine/two_step_backend.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

// With min_tokens, stop ids, scored prompts, common prefixes and an output to resume after.
std::vector<Request> MixedRequests() {
  std::vector<Request> requests;
  for (int i = 0; i < 8; ++i) {
    Request& request =
        requests.emplace_back(GuessableRequest(i == 7 ? 240 : 20 + 6 * i, 60, i % 4));
    request.sampling.choice = i;
    if (i % 3 == 0) request.stop_ids = {11};
    request.min_tokens = 7 * i;
    if (i % 2 == 0) request.prompt_logprobs = 1;
    if (i == 5) request.output = {10, 12, 12, 11};
  }
  return requests;
}

void ExpectPlainAnswers(Engine& engine, Engine& plain) {
  const std::vector<Request> requests = MixedRequests();
  const std::vector<Update> together = GenerateTogether(engine, requests);
  for (size_t i = 0; i < requests.size(); ++i) {
    const Update expected = Generate(plain, requests[i]);
    EXPECT_EQ(expected.finish, i % 3 == 0 ? Finish::kStop : Finish::kLength) << i;
    EXPECT_TRUE(SameAnswer(together[i], expected)) << i;
    EXPECT_TRUE(SameAnswer(Generate(engine, requests[i]), expected)) << i;
  }
  EXPECT_EQ(plain.stats().draft_tokens, 0);
  EXPECT_GT(engine.stats().accepted_tokens, 20);
  EXPECT_EQ(engine.stats().blocks_held, 0);
  EXPECT_EQ(engine.model().numerics_fingerprint, plain.model().numerics_fingerprint);
}

// The parameter names the draft model, which for "gqa-bf16" is the model itself.
class SpeculationTest : public ::testing::TestWithParam<std::string> {
 protected:
  static EngineOptions Options(const EngineOptions& options = {}) {
    return Speculating(GetParam() == "lookup" ? "" : TinyModel(GetParam()), options);
  }

  // A model agrees with itself only if its draws and its cache are the same as a draft model.
  static void ExpectOnlyOthersToErr(Engine& engine) {
    const SchedulerStats before = engine.stats();
    GenerateTogether(engine, {GuessableRequest(240, 60, 3), GuessableRequest(44, 90, 0)});
    const SchedulerStats after = engine.stats();
    const int64_t drafted = after.draft_tokens - before.draft_tokens;
    EXPECT_GT(drafted, 0);
    EXPECT_EQ(after.accepted_tokens - before.accepted_tokens == drafted, GetParam() == "gqa-bf16");
  }
};

TEST_P(SpeculationTest, WithCacheHitsAndPreemption) {
  const auto engine = StartEngine(
      TinyModel(), Options({.kv_cache_tokens = 20 * kBlockTokens, .max_num_batched_tokens = 24}));
  ExpectPlainAnswers(*engine, *StartEngine(TinyModel(), Plain()));
  ExpectOnlyOthersToErr(*engine);
  EXPECT_GT(engine->stats().preemptions, 0);
  EXPECT_GT(engine->stats().cache_hits, 0);
}

TEST_P(SpeculationTest, OnTwoRanksWithQuantizedWeights) {
  const EngineOptions options = {.quantization = "q8_0", .tensor_parallel_size = 2};
  ExpectPlainAnswers(*StartEngine(TinyModel(), Options(options)),
                     *StartEngine(TinyModel(), Plain(options)));
}

TEST_P(SpeculationTest, WithStepsInFlight) {
  StepCounts counts;
  StepCounts draft_counts;
  const ModelConfig config = ReadModelConfig(TinyModel()).value();
  ReplicaDevices devices;
  devices.placements.emplace_back().push_back(
      {std::make_unique<TwoStepBackend>(counts), config.spec.layers});
  Engine engine(LoadModel(TinyModel(), config, Options({.kv_cache_tokens = 30 * kBlockTokens}),
                          std::move(devices), std::make_unique<TwoStepBackend>(draft_counts))
                    .value());
  ExpectPlainAnswers(engine, *StartEngine(TinyModel(), Plain()));
  ExpectOnlyOthersToErr(engine);
  EXPECT_GT(counts.offered_for_replay, counts.ended / 2);
  EXPECT_EQ(draft_counts.overlapped > 0, GetParam() != "lookup");
}

INSTANTIATE_TEST_SUITE_P(Drafts, SpeculationTest,
                         ::testing::Values("lookup", "gqa-bf16", "odd-biased-f32"),
                         [](const auto& test) {
                           return test.param.substr(0, test.param.find('-'));
                         });

TEST(DraftModelTest, AnIdBeyondItsPaddingOnlyStopsTheDrafts) {
  const auto engine = StartEngine(TinyModel(), Speculating(TinyModel("odd-biased-f32")));
  Request request = GuessableRequest(20, 30, 1);
  request.prompt[15] = 511;
  EXPECT_TRUE(SameAnswer(Generate(*engine, request),
                         Generate(*StartEngine(TinyModel(), Plain()), request)));
  EXPECT_EQ(engine->stats().draft_tokens, 0);
}

TEST(DraftModelTest, AnotherVocabularyIsRefused) {
  const ModelCopy draft;
  const Json ids = LoadJson(draft.path() / "tokenizer.json")["model"]["vocab"];
  draft.Patch(DumpJson({{"model", {{"vocab", {{"a", ids["b"]}, {"b", ids["a"]}}}}}}),
              "tokenizer.json");
  EXPECT_THAT(LoadForTest(TinyModel(), Speculating(draft.path())),
              FailsWith(Message("--speculative-model: token ", ids["a"].get<int>(),
                                R"( is "b" in its vocabulary, and "a" in the model's)")));
}

TEST(DraftModelTest, ItsCacheCountsInThePool) {
  const EngineOptions options = {.kv_cache_tokens = 1024};
  const ModelInfo alone = LoadForTest(TinyModel(), options)->info;
  const ModelInfo doubled = LoadForTest(TinyModel(), Speculating(TinyModel(), options))->info;
  EXPECT_EQ(doubled.kv_bytes, 2 * alone.kv_bytes);
  EXPECT_EQ(doubled.draft_weight_bytes, alone.weight_bytes);
}

TEST(DraftModelTest, LosingItsDeviceFailsTheEngineAndLeavesNoStepBehind) {
  StepCounts counts = {.fail_from = 2};
  const ModelConfig config = ReadModelConfig(TinyModel()).value();
  ReplicaDevices devices;
  devices.placements.emplace_back().push_back({NewCpuBackend({}).value(), config.spec.layers});
  Engine engine(LoadModel(TinyModel(), config, Speculating(TinyModel()), std::move(devices),
                          std::make_unique<TwoStepBackend>(counts))
                    .value());
  EXPECT_THAT(Generate(engine, GuessableRequest(20, 30, 1)).error, FailsWith("device failed"));
  EXPECT_EQ(counts.waited.load(), counts.ended.load());
}

}  // namespace
}  // namespace sluice::test
