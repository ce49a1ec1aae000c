// A model with one token whose embedding is not finite.

#include <gmock/gmock.h>

#include "tests/engine/model_copy.h"
#include "tests/engine/speculation_cases.h"
#include "tests/engine/two_step_backend.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

constexpr const char* kModel = "qwen3-bf16";  // Its head has weights of its own.
constexpr TokenId kPoison = 12;
constexpr uint16_t kNan = 0x7fc0;
constexpr uint16_t kInfinity = 0x7f80;

class PoisonedModel : public ModelCopy {
 public:
  explicit PoisonedModel(uint16_t value = kNan) : ModelCopy(kModel) {
    std::string file = ReadFile(path() / kWeights).value();
    uint64_t header_bytes = 0;
    std::memcpy(&header_bytes, file.data(), sizeof(header_bytes));
    const Json table = Json::parse(file.substr(8, header_bytes))["model.embed_tokens.weight"];
    const size_t row = table["data_offsets"][0].get<size_t>() +
                       kPoison * table["shape"][1].get<size_t>() * sizeof(value);
    std::memcpy(&file[8 + header_bytes + row], &value, sizeof(value));
    WriteFile(path() / kWeights, file);
  }
};

// All start with the same block, whose last position shares a tile of attention with the next.
Request AfterCommonBlock(int seed, bool poisoned) {
  Request request = SeededRequest(60, 30, seed);
  std::ranges::copy(RandomPrompt(kBlockTokens, 99), request.prompt.begin());
  std::ranges::replace(request.prompt, kPoison, kPoison + 1);
  request.sampling.logit_bias = {{kPoison, -100}};
  if (poisoned) request.prompt[kBlockTokens] = kPoison;
  return request;
}

// Some have the poison in their prompt, and some sample it.
std::vector<Request> MixedRequests() {
  std::vector<Request> requests;
  for (int i = 0; i < 12; ++i) {
    Request& request = requests.emplace_back(AfterCommonBlock(i, /*poisoned=*/i % 3 == 0));
    if (i % 3 == 1) request.sampling.logit_bias = {{kPoison, 6}};
    if (i % 4 == 3) request.prompt_logprobs = 1;
  }
  return requests;
}

// A request gets the sound model's bits for as long as the poison has not been read.
void ExpectOnlyThePoisonedToFail(Engine& engine, const EngineOptions& options = {}) {
  const auto sound = StartEngine(TinyModel(kModel), Plain(options));
  const std::vector<Request> requests = MixedRequests();
  const std::vector<Update> answers = GenerateTogether(engine, requests);
  int failed_midway = 0;
  for (size_t i = 0; i < requests.size(); ++i) {
    SCOPED_TRACE(i);
    Update expected = Generate(*sound, requests[i]);
    const auto poison = std::ranges::find(expected.tokens, kPoison, &ScoredToken::id);
    if (std::ranges::count(requests[i].prompt, kPoison) > 0) {
      expected.prompt_scores.resize(
          std::min<size_t>(answers[i].prompt_scores.size(), kBlockTokens));
      expected.tokens.clear();
      expected.finish = Finish::kError;
    } else if (expected.tokens.end() - poison > 1) {
      expected.tokens.erase(poison + 1, expected.tokens.end());
      expected.finish = Finish::kError;
      ++failed_midway;
    }
    EXPECT_TRUE(SameAnswer(answers[i], expected));
    if (expected.finish == Finish::kError) {
      EXPECT_THAT(answers[i].error, FailsWith("logits are not finite"));
    }
  }
  EXPECT_GT(failed_midway, 0);
  EXPECT_EQ(engine.health(), absl::OkStatus());
  EXPECT_EQ(engine.stats().blocks_held, 0);
}

TEST(NotFiniteTest, FailsOnlyItsOwnSequence) {
  for (const uint16_t value : {kNan, kInfinity}) {
    const PoisonedModel model(value);
    ExpectOnlyThePoisonedToFail(*StartEngine(model.path()));
    // The first prompt's first chunk is cached before any logits show what it holds.
    ExpectOnlyThePoisonedToFail(*StartEngine(
        model.path(), {.kv_cache_tokens = 20 * kBlockTokens, .max_num_batched_tokens = 40}));
  }
}

TEST(NotFiniteTest, OnTwoRanks) {
  const EngineOptions options = {.tensor_parallel_size = 2};
  ExpectOnlyThePoisonedToFail(*StartEngine(PoisonedModel().path(), options), options);
}

TEST(NotFiniteTest, WithStepsInFlight) {
  const PoisonedModel model;
  const ModelConfig config = ReadModelConfig(model.path()).value();
  StepCounts counts;
  std::vector<Placement> placements;
  placements.push_back({std::make_unique<TwoStepBackend>(counts), config.spec.layers});
  Engine engine(
      LoadModel(model.path(), config, {.max_num_batched_tokens = 40}, std::move(placements))
          .value());
  ExpectOnlyThePoisonedToFail(engine);
  EXPECT_GT(counts.overlapped, 0);
}

TEST(NotFiniteTest, InADraftItCostsOnlyTheDraft) {
  const PoisonedModel model;
  const auto engine = StartEngine(model.path(), Speculating(TinyModel(kModel)));
  ExpectOnlyThePoisonedToFail(*engine);
  EXPECT_GT(engine->stats().accepted_tokens, 0);
}

TEST(NotFiniteTest, InTheDraftModelItChangesNothing) {
  const PoisonedModel draft;
  const auto engine = StartEngine(TinyModel(kModel), Speculating(draft.path()));
  const auto plain = StartEngine(TinyModel(kModel), Plain());
  for (const Request& request : MixedRequests()) {
    EXPECT_TRUE(SameAnswer(Generate(*engine, request), Generate(*plain, request)));
  }
  EXPECT_GT(engine->stats().draft_tokens, engine->stats().accepted_tokens);
}

TEST(NotFiniteTest, ACachedBlockThatNoLogitsHaveShownToBeSpoiledFailsNobody) {
  const PoisonedModel model;
  const auto engine = StartEngine(model.path());
  Request unscored = AfterCommonBlock(0, /*poisoned=*/true);
  unscored.max_tokens = 0;
  EXPECT_EQ(Generate(*engine, unscored).finish, Finish::kLength);
  const Request other = AfterCommonBlock(1, /*poisoned=*/false);
  const Update expected = Generate(*StartEngine(TinyModel(kModel)), other);
  EXPECT_TRUE(SameAnswer(Generate(*engine, other), expected));
  EXPECT_TRUE(SameAnswer(Generate(*engine, other), expected));
  EXPECT_LE(engine->stats().preemptions, 1) << "the first replaces the block";
}

}  // namespace
}  // namespace sluice::test
