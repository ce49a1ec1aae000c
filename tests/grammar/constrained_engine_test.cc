// Grammars in the engine's step loop.

#include <gmock/gmock.h>

#include <atomic>

#include "engine/grammar/grammar_constraint.h"
#include "tests/engine/harness.h"
#include "tests/engine/speculation_cases.h"
#include "tests/engine/two_step_backend.h"
#include "tests/grammar/matching.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

using ::testing::MatchesRegex;

// Each means the same to POSIX.
constexpr char kPattern[] = "([a-z ]{6,9}=[0-9]{2};){6}";
constexpr char kGbnf[] = R"(root ::= ([a-z ]{6,9} "=" [0-9]{2} ";"){6})";

// Is not ready until it is opened, and then allows only token 7.
class HeldConstraint : public Constraint {
 public:
  void Attach(std::function<void()> wake) override { wake_ = std::move(wake); }
  bool Prepare(const Request& /*request*/) override {
    ++asked;
    return open_;
  }
  std::span<const uint32_t> Mask(const Request& /*request*/) override { return mask_; }
  absl::Status status() const override { return absl::OkStatus(); }

  void Open() {
    open_ = true;
    wake_();
  }

  std::atomic<int> asked = 0;

 private:
  std::function<void()> wake_;
  std::atomic<bool> open_ = false;
  std::array<uint32_t, 32> mask_ = {1 << 7};
};

class ConstrainedEngineTest : public ::testing::Test {
 protected:
  Request Constrained(const Grammar& grammar, uint64_t seed = 1) {
    Request request = SeededRequest(3 + static_cast<int>(seed), 100, seed);
    request.ignore_eos = false;
    request.constraint = NewGrammarConstraint(compiler_, grammar, /*drops_first_space=*/false);
    return request;
  }

  // Masks made on the engine's thread, masks made off it, and none.
  Request Mixed(int i) {
    return i % 3 == 2 ? SeededRequest(5, 60, i)
                      : Constrained(i % 3 == 0 ? Regex(kPattern) : Gbnf(kGbnf), i);
  }

  void ExpectSameAsAlone(Engine& engine) {
    std::vector<Request> requests(9);
    for (int i = 0; i < 9; ++i) requests[i] = Mixed(i);
    const std::vector<Update> answers = GenerateTogether(engine, requests);
    const auto plain = StartEngine(TinyModel(), Plain());
    for (int i = 0; i < 9; ++i) {
      EXPECT_TRUE(SameAnswer(answers[i], Generate(*plain, Mixed(i)))) << i;
      if (i % 3 != 2) ExpectComplete(answers[i]);
    }
  }

  std::string TextOf(const Update& answer) const {
    return tokenizer_->Decode(IdsOf(answer.tokens), true);
  }

  void ExpectComplete(const Update& answer) const {
    EXPECT_EQ(answer.finish, Finish::kStop);
    EXPECT_THAT(TextOf(answer), MatchesRegex(kPattern));
  }

  const std::shared_ptr<const Tokenizer> tokenizer_ = Tokenizer::FromJson(TokenizerJson()).value();
  GrammarCompiler compiler_{TokenizerJson(), ReadModelConfig(TinyModel())->spec.vocab_size, {}};
};

TEST_F(ConstrainedEngineTest, BatchMatesAndPreemptionChangeNothing) {
  const auto engine = StartEngine(
      TinyModel(), {.kv_cache_tokens = 10 * kBlockTokens, .max_num_batched_tokens = 24});
  ExpectSameAsAlone(*engine);
  EXPECT_GT(engine->stats().preemptions, 0);
}

TEST_F(ConstrainedEngineTest, StepsInFlightChangeNothing) {
  StepCounts counts;
  const ModelConfig config = ReadModelConfig(TinyModel()).value();
  std::vector<Placement> placements;
  placements.push_back({std::make_unique<TwoStepBackend>(counts), config.spec.layers});
  Engine engine(
      LoadModel(TinyModel(), config, {.kv_cache_tokens = 12 * kBlockTokens}, std::move(placements))
          .value());
  ExpectComplete(Generate(engine, Constrained(Regex(kPattern))));
  EXPECT_EQ(counts.overlapped, 0);
  ExpectSameAsAlone(engine);
  EXPECT_GT(counts.overlapped, 0);
}

TEST_F(ConstrainedEngineTest, DraftsChangeNothing) {
  const auto plain = StartEngine(TinyModel(), Plain());
  // Lookup also guesses what the grammar forbids, and min_tokens ends within a draft.
  const auto lists = [&](int min_tokens) {
    Request request = Constrained(Regex("(1,){7};(1,){2,20}"));
    request.sampling.logit_bias = {{plain->model().config.eos_ids[0], 100}};
    request.min_tokens = min_tokens;
    return request;
  };
  for (const auto& draft : {std::filesystem::path(), TinyModel(), TinyModel("head64-bf16")}) {
    const auto engine = StartEngine(TinyModel(), Speculating(draft));
    for (const int min_tokens : {0, 24, 27, 30}) {
      EXPECT_TRUE(
          SameAnswer(Generate(*engine, lists(min_tokens)), Generate(*plain, lists(min_tokens))));
    }
    EXPECT_GT(engine->stats().accepted_tokens, 20) << draft;
    ExpectSameAsAlone(*engine);
  }
}

TEST_F(ConstrainedEngineTest, TwoRanks) {
  const auto engine = StartEngine(TinyModel(), {.tensor_parallel_size = 2});
  for (const Update& answer : GenerateTogether(*engine, {Mixed(0), Mixed(1)}))
    ExpectComplete(answer);
}

TEST_F(ConstrainedEngineTest, ResumingAtAnyTokenGivesTheRest) {
  const auto engine = StartEngine(TinyModel());
  const std::vector<TokenId> whole = IdsOf(Generate(*engine, Constrained(Regex(kPattern))).tokens);
  for (auto cut = whole.begin(); cut != whole.end(); ++cut) {
    Request resumed = Constrained(Regex(kPattern));
    resumed.output = {whole.begin(), cut};
    EXPECT_EQ(IdsOf(Generate(*engine, resumed).tokens), std::vector(cut, whole.end()));
  }
  Request astray = Constrained(Regex(kPattern));
  astray.output = tokenizer_->Encode("A", false).value();
  EXPECT_THAT(Generate(*engine, astray).error, FailsWith("grammar: it does not allow token"));
}

TEST_F(ConstrainedEngineTest, TheGrammarOutranksWhatElseGovernsTheEnd) {
  const auto engine = StartEngine(TinyModel());
  const auto digits = [&](int min_tokens, bool ignore_eos) {
    Request request = Constrained(Regex("(1,){2,6}"));
    request.sampling.logit_bias = {{engine->model().config.eos_ids[0], 100},
                                   {*tokenizer_->FindSpelling("x"), 100}};
    request.min_tokens = min_tokens;
    request.ignore_eos = ignore_eos;
    const Update answer = Generate(*engine, request);
    EXPECT_EQ(answer.finish, Finish::kStop);
    return TextOf(answer);
  };
  EXPECT_EQ(digits(0, false), "1,1,");
  EXPECT_EQ(digits(7, false), "1,1,1,1,");
  EXPECT_EQ(digits(50, false), "1,1,1,1,1,1,");
  EXPECT_EQ(digits(0, true), "1,1,1,1,1,1,");
}

TEST_F(ConstrainedEngineTest, AStopIdCannotCutTheAnswerShort) {
  const auto engine = StartEngine(TinyModel());
  const TokenId one = *tokenizer_->FindSpelling("1");
  Request request = Constrained(Regex("[12],[12]"));
  request.stop_ids = {one};
  request.sampling.logit_bias = {{one, 100}};
  EXPECT_EQ(TextOf(Generate(*engine, request)), "2,21");

  request = Constrained(Text("1"));
  request.stop_ids = {one};
  const Update stuck = Generate(*engine, request);
  EXPECT_TRUE(absl::IsInvalidArgument(stuck.error));
  EXPECT_THAT(stuck.error, FailsWith("only in stop_token_ids"));
}

TEST_F(ConstrainedEngineTest, OneThatIsNotReadyHoldsNothingUp) {
  const auto engine = StartEngine(TinyModel(), {.max_num_seqs = 1});
  const auto held = std::make_shared<HeldConstraint>();
  const auto waiter = std::make_shared<Collector>();
  ASSERT_OK(engine->Submit({.prompt = {5, 6}, .max_tokens = 2, .priority = -1, .constraint = held},
                           waiter));
  EXPECT_EQ(Generate(*engine, SeededRequest(4, 10, 1)).tokens.size(), 10);
  EXPECT_EQ(engine->stats().waiting, 1);
  EXPECT_EQ(engine->stats().blocks_held, 0);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_LT(held->asked, 50) << "the engine should sleep";
  held->Open();
  EXPECT_EQ(IdsOf(waiter->Wait().tokens), std::vector<TokenId>(2, 7));
}

TEST_F(ConstrainedEngineTest, AConstraintMayOutliveTheEngine) {
  const auto held = std::make_shared<HeldConstraint>();
  const auto waiter = std::make_shared<Collector>();
  ASSERT_OK(StartEngine(TinyModel())
                ->Submit({.prompt = {5}, .max_tokens = 2, .constraint = held}, waiter));
  held->Open();
  EXPECT_EQ(waiter->Wait().finish, Finish::kAbort);
}

}  // namespace
}  // namespace sluice::test
