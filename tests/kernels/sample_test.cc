// Conformance of Sample.

#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include "engine/base/random.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/support/test_files.h"

namespace sluice::test {
namespace {

SampleResult SampleRow(const Device& device, const Floats& logits, const SampleTask& task,
                       int padding = 0) {
  SampleResult result;
  device->Sample(*device.Upload(logits, logits.size()), logits.size() - padding, {&task, 1},
                 {&result, 1});
  EXPECT_TRUE(device->Synchronize().ok());
  return result;
}

// The tokens drawn under 200 seeds.
std::set<TokenId> Drawn(const Device& device, const Floats& logits, SamplingParams params,
                        std::span<const TokenId> banned = {}, int padding = 0) {
  std::set<TokenId> drawn;
  for (params.seed = 0; params.seed < 200; ++params.seed) {
    drawn.insert(SampleRow(device, logits, {.params = &params, .banned = banned}, padding)->id);
  }
  return drawn;
}

SamplingParams ParamsOf(const Json& setting) {
  SamplingParams params = {.repetition_penalty = setting.value("repetition_penalty", 1.0F),
                           .frequency_penalty = setting.value("frequency_penalty", 0.0F),
                           .presence_penalty = setting.value("presence_penalty", 0.0F),
                           .temperature = setting.value("temperature", 1.0F),
                           .top_k = setting.value("top_k", 0),
                           .top_p = setting.value("top_p", 1.0F),
                           .min_p = setting.value("min_p", 0.0F)};
  for (const Json& entry : setting.value("logit_bias", Json::array())) {
    params.logit_bias.emplace_back(entry[0], entry[1]);
  }
  return params;
}

TEST_P(Conformance, DrawsFollowTheDistributionsOfTransformers) {
  const Json fixture = LoadJson(FixturePath("sampling/cases.json"));
  const auto logits = fixture["logits"].get<Floats>();
  const auto prompt = fixture["prompt"].get<std::vector<TokenId>>();
  const auto output = fixture["output"].get<std::vector<TokenId>>();
  // Logits below 16, and so their weights, carry a few roundings of 16 u.
  constexpr double kSlack = 128 * kRoundoff;
  for (Json setting : fixture["cases"]) {
    const auto probabilities = setting["probabilities"].get<std::vector<double>>();
    setting.erase("probabilities");
    SamplingParams params = ParamsOf(setting);
    for (params.seed = 0; params.seed < 300; ++params.seed) {
      const TokenId id = SampleRow(device_, logits, {&params, prompt, output})->id;
      const double before = std::accumulate(probabilities.begin(), probabilities.begin() + id, 0.0);
      const double uniform = CounterUniform(params.seed, 0, output.size());
      ASSERT_GT(probabilities[id], 0) << setting;
      ASSERT_GE(uniform, before - kSlack) << setting;
      ASSERT_LE(uniform, before + probabilities[id] + kSlack) << setting;
    }
  }
}

TEST_P(Conformance, TiesGoToTheLowerId) {
  const Floats logits = {-30, 2, 2, -30, 2, 2};
  EXPECT_EQ(Drawn(device_, logits, {.temperature = 0}), (std::set{1}));
  EXPECT_EQ(Drawn(device_, logits, {.top_k = 3}), (std::set{1, 2, 4}));
  EXPECT_EQ(Drawn(device_, logits, {.top_p = 0.4F}), (std::set{1, 2}));
  EXPECT_EQ(Drawn(device_, logits, {.top_p = 0}), (std::set{1}));
  EXPECT_EQ(Drawn(device_, logits, {.min_p = 1}), (std::set{1, 2, 4, 5}));
}

TEST_P(Conformance, BannedAndPaddingIdsAreNeverChosen) {
  const Floats logits = {1, 9, 0.5, 9, 9};
  const std::array<TokenId, 2> banned = {1, 4};
  for (const int top_k : {0, 2}) {
    const SamplingParams params = {.logit_bias = {{3, 100}, {1, 100}}, .top_k = top_k};
    EXPECT_EQ(Drawn(device_, logits, params, banned, 2), (std::set{0, 2}));
  }
  EXPECT_EQ(Drawn(device_, logits, {.temperature = 0}, banned, 2), (std::set{0}));
  EXPECT_EQ(Drawn(device_, logits, {.temperature = 3e38F}, banned, 2), (std::set{0, 2}));
  const SamplingParams params;
  EXPECT_EQ(SampleRow(device_, {1}, {.params = &params, .banned = std::array{0}}), std::nullopt);
}

TEST_P(Conformance, LogprobsAreTheModelsOwn) {
  const SamplingParams params = {.logit_bias = {{0, 50}}, .temperature = 0.5F, .top_k = 1};
  const Floats logits = {std::log(0.125F), std::log(0.5F), std::log(0.125F), std::log(0.25F)};
  const ScoredToken token = *SampleRow(device_, logits, {.params = &params, .top_logprobs = 20});
  EXPECT_EQ(token.id, 0);
  EXPECT_FLOAT_EQ(token.logprob, std::log(0.125F));
  ASSERT_EQ(token.top.size(), 4);
  EXPECT_EQ(token.top[0].id, 1);
  EXPECT_FLOAT_EQ(token.top[0].logprob, std::log(0.5F));
  EXPECT_EQ(token.top[1].id, 3);
  EXPECT_EQ(token.top[2], (TokenLogprob{0, token.logprob}));
  EXPECT_EQ(token.top[3].id, 2);
}

TEST_P(Conformance, ScoresOfAGivenTokenMatchTheOracle) {
  for (const int vocabulary : {1, 17, 257, 5003}) {
    const Floats logits = Random(vocabulary, 15);
    const SampleTask task = {.given = vocabulary / 2, .top_logprobs = 5};
    const ScoredToken actual = *SampleRow(device_, logits, task);
    const ScoredToken expected = *SampleRow(oracle_, logits, task);
    // Values below 64 are 64 u apart, and the total of the weights errs by less.
    constexpr double kBound = 128 * kRoundoff;
    EXPECT_EQ(actual.id, vocabulary / 2);
    EXPECT_NEAR(actual.logprob, expected.logprob, kBound);
    ASSERT_EQ(actual.top.size(), expected.top.size());
    for (size_t i = 0; i < actual.top.size(); ++i) {
      EXPECT_EQ(actual.top[i].id, expected.top[i].id);
      EXPECT_NEAR(actual.top[i].logprob, expected.top[i].logprob, kBound);
    }
  }
}

TEST_P(Conformance, ARowThatIsNotFiniteFailsAlone) {
  const SamplingParams greedy = {.temperature = 0};
  const std::vector<SampleTask> tasks(4, {.params = &greedy});
  std::vector<SampleResult> results(4);
  device_->Sample(*device_.Upload({0, 1, 0, 0, NAN, 0, INFINITY, 0, 0, 0, 0, 1}, 3), 3, tasks,
                  results);
  ASSERT_TRUE(device_->Synchronize().ok());
  EXPECT_EQ(results, (std::vector<SampleResult>{ScoredToken{1}, {}, {}, ScoredToken{2}}));
}

}  // namespace
}  // namespace sluice::test
