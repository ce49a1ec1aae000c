#include <gmock/gmock.h>

#include <future>
#include <semaphore>

#include "engine/grammar/grammar_compiler.h"
#include "engine/grammar/grammar_constraint.h"
#include "engine/schedule/request.h"
#include "engine/text/synthetic_vocabulary.h"
#include "tests/grammar/matching.h"
#include "tests/support/caps.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

constexpr int kVocabSize = 30'000;

// Thousands of passes over the vocabulary.
Grammar Slow(int variant = 0) { return Regex(Message("[a-z ]{0,", 4000 + variant, "}!")); }

class CompilerTest : public ::testing::Test {
 protected:
  void Start(GrammarCompiler::Limits limits = {}) {
    compiler_.emplace(SyntheticTokenizerJson(kVocabSize, {}), kVocabSize, limits);
  }

  GrammarCompiler::Result Await(const Grammar& grammar) {
    const auto result = std::make_shared<std::promise<GrammarCompiler::Result>>();
    const auto job = compiler_->Compile(grammar);
    compiler_->WhenDone(*job, [result](const auto& compiled) { result->set_value(compiled); });
    return result->get_future().get();
  }

  std::optional<GrammarCompiler> compiler_;
};

TEST_F(CompilerTest, EqualGrammarsAreCompiledOnce) {
  Start();
  const auto first = compiler_->Compile(Slow());
  EXPECT_EQ(compiler_->Compile(Slow()), first);
  EXPECT_EQ(Await(Regex("ab")).value(), Await(Regex("ab")).value());
  EXPECT_NE(Await(Text("ab")).value(), Await(Regex("ab")).value());
  EXPECT_EQ(compiler_->stats().begun, 3);
}

TEST_F(CompilerTest, TheLeastRecentlyUsedIsDropped) {
  Start({.cached_grammars = 2});
  for (const char* text : {"a", "b", "a", "c", "a"}) ASSERT_OK(Await(Text(text)));
  EXPECT_EQ(compiler_->stats().begun, 3);
  EXPECT_EQ(compiler_->stats().cached, 2);

  Start({.cached_bytes = 1});
  ASSERT_OK(Await(Text("a")));
  EXPECT_EQ(compiler_->stats().cached, 0);
}

TEST_F(CompilerTest, SlowOnesHoldUpNoOtherAndEndWhenNobodyWaits) {
  Start();
  std::vector<std::shared_ptr<GrammarCompiler::Job>> slow;
  slow.reserve(4);
  for (int i = 0; i < 4; ++i) slow.push_back(compiler_->Compile(Slow(i)));
  ASSERT_OK(Await(Schema(R"({"type": "object"})")));
  EXPECT_EQ(compiler_->stats().in_progress, 4);
  slow.clear();
  while (compiler_->stats().in_progress > 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_EQ(compiler_->stats().cached, 1);
}

TEST_F(CompilerTest, OneThatTakesTooLongIsRefusedAndNotTriedAgain) {
  UnderCaps({}, [&] {
    Start({.processor_time = std::chrono::milliseconds(50)});
    EXPECT_THAT(Await(Slow()), FailsWith("compiling it takes over 0.05 s"));
    EXPECT_THAT(Await(Slow()), FailsWith("compiling it takes over 0.05 s"));
    EXPECT_EQ(compiler_->stats().begun, 1);
    ASSERT_OK(Await(Text("a")));
  });
}

TEST_F(CompilerTest, OneThatTakesTooMuchMemoryIsRefused) {
  UnderCaps({}, [&] {
    const Grammar grammar = Regex("[a-m]{3}!");
    Start();
    const size_t bytes = Await(grammar).value()->bytes();
    Start({.grammar_bytes = bytes});
    ASSERT_OK(Await(grammar));
    Start({.grammar_bytes = bytes - 1});
    EXPECT_THAT(Await(grammar), FailsWith(Message("over ", bytes - 1, " bytes once compiled")));
    EXPECT_THAT(Await(Slow()), FailsWith("bytes once compiled"));
  });
}

TEST_F(CompilerTest, OneWithTooManyRulesForItsStatesIsRefused) {
  UnderCaps({}, [&] {
    Start();
    EXPECT_THAT(Await(Gbnf("root ::= [a]{16000}")), FailsWith("over 268435456 pairs"));
  });
}

TEST_F(CompilerTest, AMaskThatTakesTooLongEndsItsSequence) {
  UnderCaps({.processor_time = std::chrono::seconds(10)}, [&] {
    Start({.mask_time = std::chrono::milliseconds(10)});
    // The status after a mask for each of so many letters.
    const auto follow = [&](const Grammar& grammar, int letters) {
      const auto woken = std::make_shared<std::counting_semaphore<>>(0);
      const auto constraint = NewGrammarConstraint(*compiler_, grammar, false);
      constraint->Attach([woken] { woken->release(); });
      Request request;
      for (; letters > 0 && constraint->status().ok(); --letters) {
        while (!constraint->Prepare(request)) woken->acquire();
        constraint->Mask(request);
        request.output.push_back('a');
      }
      return constraint->status();
    };
    ASSERT_OK(follow(Gbnf("root ::= [a]+"), 10));
    // The first is slow to take a token. The other's very first mask would outlast the cap.
    for (const char* rules : {"root ::= [a] | root root | root root root | root root root root",
                              "root ::= a{400} [!]\na ::= b b\nb ::= [a-z ]?"}) {
      EXPECT_THAT(follow(Gbnf(rules), 1000), FailsWith("may come next takes over 0.01 s"));
    }
  });
}

TEST_F(CompilerTest, MalformedTreesAreRefused) {
  Start();
  EXPECT_THAT(Await(Token(kVocabSize)), FailsWith("token 30000 is not among"));
  EXPECT_THAT(Await(Of(Grammar::Kind::kRepeat, {})), FailsWith("needs one part"));
  EXPECT_THAT(Await(Of(Grammar::Kind::kOneOf, {})), FailsWith("no answer can satisfy it"));
  EXPECT_THAT(Await(Of(Grammar::Kind::kUntil, {Regex("a")})), FailsWith("a text or a token"));
  EXPECT_THAT(Await(Text("\xff")), FailsWith("UTF-8"));
}

}  // namespace
}  // namespace sluice::test
