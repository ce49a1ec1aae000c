#include "sluice/model.h"

#include <gmock/gmock.h>

#include <future>
#include <stdexcept>

#include "tests/support/status_matchers.h"
#include "tests/support/test_files.h"

namespace sluice {
namespace {

using test::FailsWith;
using Ids = std::vector<int32_t>;

constexpr int kContext = 64;

// Expected ids are transformers', for the fixture's first prompt.
class ModelTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(model_, Model::Load(folder_, {.device = ModelOptions::Device::kCpu,
                                                       .threads = 1,
                                                       .max_model_len = kContext}));
  }

  CompletionOptions Greedy() const {
    return {.max_tokens = expected_.size(), .temperature = 0, .ignore_eos = true};
  }

  const std::filesystem::path folder_ = test::FixturePath("models/gqa-bf16");
  const Json run_ = test::LoadJson(folder_ / "expected.json")["runs"][0];
  const Ids prompt_ = run_["prompt_ids"];
  const Ids expected_ = run_["output_ids"];
  std::unique_ptr<Model> model_;
};

TEST_F(ModelTest, CompletesAsTransformersDoesAndStreamsTheSameText) {
  std::string streamed;
  const auto keep = [&](std::string_view piece) { return !(streamed += piece).empty(); };
  ASSERT_OK_AND_ASSIGN(const Completion completion, model_->Complete(prompt_, Greedy(), keep));
  EXPECT_EQ(completion.token_ids, expected_);
  EXPECT_EQ(completion.reason, Completion::Reason::kLength);
  EXPECT_NE(completion.text, "");
  EXPECT_EQ(streamed, completion.text);
}

TEST_F(ModelTest, RunsToTheEndOfTheContextWithoutALimit) {
  ASSERT_OK_AND_ASSIGN(const Completion all, model_->Complete(prompt_, {.ignore_eos = true}));
  EXPECT_EQ(prompt_.size() + all.token_ids.size(), kContext);
}

TEST_F(ModelTest, CutsTheTextAtAStop) {
  std::vector<std::string> pieces;
  const auto keep = [&](std::string_view piece) { return !pieces.emplace_back(piece).empty(); };
  ASSERT_OK_AND_ASSIGN(const Completion whole, model_->Complete(prompt_, Greedy(), keep));
  CompletionOptions options = Greedy();
  options.stop = {pieces.at(5) + pieces.at(6)};
  ASSERT_OK_AND_ASSIGN(const Completion cut, model_->Complete(prompt_, options));
  EXPECT_EQ(cut.text, whole.text.substr(0, whole.text.find(options.stop[0])));
  EXPECT_EQ(cut.reason, Completion::Reason::kStop);
}

TEST_F(ModelTest, ASinkThatDeclinesOrThrowsEndsOnlyItsOwnCall) {
  int calls = 0;
  const auto two = [&](std::string_view) { return ++calls < 2; };
  ASSERT_OK_AND_ASSIGN(const Completion cancelled, model_->Complete(prompt_, Greedy(), two));
  EXPECT_EQ(cancelled.reason, Completion::Reason::kCancelled);
  EXPECT_EQ(calls, 2);
  const auto fail = [](std::string_view) -> bool { throw std::range_error("full"); };
  EXPECT_THROW(model_->Complete(prompt_, Greedy(), fail).IgnoreError(), std::range_error);
  EXPECT_EQ(model_->Complete(prompt_, Greedy())->token_ids, expected_);
}

TEST_F(ModelTest, ThreadsGetWhatEachSeedGivesAlone) {
  const auto sample = [&](std::optional<uint64_t> seed) {
    return model_->Complete(prompt_, {.seed = seed, .ignore_eos = true})->token_ids;
  };
  std::vector<std::future<Ids>> together(4);
  for (size_t seed = 0; seed < together.size(); ++seed) {
    together[seed] = std::async(std::launch::async, sample, seed);
  }
  for (size_t seed = 0; seed < together.size(); ++seed) {
    const Ids batched = together[seed].get();
    EXPECT_EQ(batched, sample(seed));
  }
  EXPECT_NE(sample(std::nullopt), sample(std::nullopt));
}

TEST_F(ModelTest, NamesTheCauseOfBadInput) {
  EXPECT_THAT(Model::Load("/no/such/model"), FailsWith("/no/such/model"));
  EXPECT_THAT(Model::Load(folder_, {.threads = 0}), FailsWith("threads must be from 1"));
  EXPECT_THAT(Model::Load(folder_, {.tensor_parallel_size = 9}), FailsWith("but is 9"));
  EXPECT_THAT(Model::Load(folder_, {.quantization = "awq"}), FailsWith("awq"));
  EXPECT_THAT(model_->Complete({}, {}), FailsWith("prompt"));
  EXPECT_THAT(model_->Complete({1 << 20}, {}), FailsWith("1048576"));
  EXPECT_THAT(model_->Complete(Ids(kContext, 1), {}), FailsWith("64"));
  EXPECT_THAT(model_->Complete(prompt_, {.max_tokens = -1}), FailsWith("max_tokens"));
  EXPECT_THAT(model_->Complete(prompt_, {.top_p = 2}), FailsWith("top_p"));
}

}  // namespace
}  // namespace sluice
