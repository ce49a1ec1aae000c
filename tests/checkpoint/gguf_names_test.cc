#include "engine/checkpoint/gguf_names.h"

#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Not;

std::vector<std::string> Repository() {
  return {"README.md",
          "mmproj-F16.gguf",
          "tiny.Q4_K_M.gguf",
          "tiny.Q4_K_S.gguf",
          "tiny-BF16.gguf",
          "tiny_q4_0.GGUF",
          "tiny-IQ4_NL-imat.gguf",
          "tiny.Q6_K.gguf-split-a",
          "tiny.Q6_K.gguf-split-c",
          "Q8_0/tiny-Q8_0-00002-of-00002.gguf",
          "tiny-Q5_0.gguf",
          "tiny-Q5_0-00001-of-00002.gguf",
          "tiny-Q2_K.gguf",
          "tiny-UD-Q2_K.gguf"};
}

std::vector<std::string> Chosen(const std::string& tag) {
  return ChooseGgufModel(Repository(), tag).value_or(std::vector<std::string>());
}

TEST(GgufNamesTest, ATagIsAWholeWordInAnyCase) {
  EXPECT_THAT(Chosen("q4_k_m"), ElementsAre("tiny.Q4_K_M.gguf"));
  EXPECT_THAT(Chosen("Q4_0"), ElementsAre("tiny_q4_0.GGUF"));
  EXPECT_THAT(Chosen("IQ4_NL"), ElementsAre("tiny-IQ4_NL-imat.gguf"));
  for (const std::string tag : {"Q4_K", "F16", "Q4_NL", "Q4"}) {
    EXPECT_THAT(ChooseGgufModel(Repository(), tag),
                AllOf(FailsWith("no GGUF model matches \"" + tag), FailsWith("tiny.Q4_K_S.gguf"),
                      Not(FailsWith("mmproj"))));
  }
}

TEST(GgufNamesTest, AllPartsAreGivenEvenWhereSomeAreMissing) {
  EXPECT_THAT(Chosen("Q6_K"), ElementsAre("tiny.Q6_K.gguf-split-a", "tiny.Q6_K.gguf-split-b",
                                          "tiny.Q6_K.gguf-split-c"));
  EXPECT_THAT(Chosen("Q8_0"), ElementsAre("Q8_0/tiny-Q8_0-00001-of-00002.gguf",
                                          "Q8_0/tiny-Q8_0-00002-of-00002.gguf"));
}

TEST(GgufNamesTest, AWholeFileWinsOverItsParts) {
  EXPECT_THAT(Chosen("Q5_0"), ElementsAre("tiny-Q5_0.gguf"));
}

TEST(GgufNamesTest, AFilesNameDecidesBetweenSeveralMatches) {
  EXPECT_THAT(ChooseGgufModel(Repository(), "Q2_K"),
              FailsWith("from: tiny-Q2_K.gguf, tiny-UD-Q2_K.gguf"));
  EXPECT_THAT(Chosen("tiny-Q2_K.gguf"), ElementsAre("tiny-Q2_K.gguf"));
  EXPECT_THAT(Chosen("UD-Q2_K"), ElementsAre("tiny-UD-Q2_K.gguf"));
}

TEST(GgufNamesTest, NoTagNeedsALoneModel) {
  EXPECT_THAT(ChooseGgufModel({"a.gguf", "a.mmproj.gguf"}, "").value(), ElementsAre("a.gguf"));
  EXPECT_THAT(ChooseGgufModel({"._a.gguf", "a.gguf"}, "").value(), ElementsAre("a.gguf"));
  EXPECT_THAT(ChooseGgufModel({"a.gguf", "b.gguf"}, ""), FailsWith("2 GGUF models are there"));
}

}  // namespace
}  // namespace sluice::test
