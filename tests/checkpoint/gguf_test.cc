// GGUF files that llama.cpp's converter and the gguf package wrote.
#include "engine/checkpoint/gguf.h"

#include <set>

#include "engine/base/files.h"
#include "tests/checkpoint/tensors.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;

fs::path Gguf(const std::string& name) { return FixturePath("gguf/" + name); }

void ExpectTheLlama(const fs::path& path) {
  ASSERT_OK_AND_ASSIGN(const auto checkpoint, OpenCheckpoint(path));
  ExpectTensors(*checkpoint, Gguf("llama/model.safetensors"));
}

TEST(GgufTest, EachFamilyShowsTheTensorsThatItWasConvertedFrom) {
  for (const std::string family : {"llama", "qwen2", "qwen3", "gptneox"}) {
    SCOPED_TRACE(family);
    ASSERT_OK_AND_ASSIGN(const auto gguf, OpenCheckpoint(Gguf(family + "/model.gguf")));
    ASSERT_OK_AND_ASSIGN(const auto original, OpenCheckpoint(Gguf(family)));
    EXPECT_EQ(gguf->Names(), original->Names());
    ExpectTensors(*gguf, Gguf(family + "/model.safetensors"));
  }
}

TEST(GgufTest, EveryTypeStaysPackedAndDecodesAsInTheGgufPackage) {
  ASSERT_OK_AND_ASSIGN(const auto checkpoint, OpenCheckpoint(Gguf("types.gguf")));
  ExpectTensors(*checkpoint, Gguf("types.safetensors"));
  std::set<Encoding> seen;
  for (const std::string& name : checkpoint->Names()) {
    seen.insert(checkpoint->Open(name, {8, 512})->quantization.encoding);
  }
  for (const Encoding encoding : QuantizedEncodings()) {
    EXPECT_EQ(seen.contains(encoding), IsGguf(encoding)) << NameOf(encoding);
  }
}

TEST(GgufTest, ReadsEveryKindOfValue) {
  ASSERT_OK_AND_ASSIGN(const GgufMetadata metadata, GgufMetadata::Read(Gguf("values.gguf")));
  EXPECT_EQ(Json(metadata.values()), ParseJson(R"({
      "bool": true, "float32": 0.5, "float64": 0.1, "floats": [0.25, -8],
      "general.architecture": "mamba", "int16": -30000, "int32": -2147483648,
      "int64": -1099511627776, "int8": -100, "integers": [3, -4], "nested": [[1], [2, 3]],
      "string": "größe", "strings": ["a", "", "b c"], "uint16": 60000, "uint32": 4294967295,
      "uint64": 9223372036854775808, "uint8": 200})")
                                         .value());
  EXPECT_THAT(metadata.Strings("strings").value(), ElementsAre("a", "", "b c"));
  EXPECT_THAT(metadata.Integers("integers").value(), ElementsAre(3, -4));
  EXPECT_THAT(metadata.Floats("floats").value(), ElementsAre(0.25, -8));
  EXPECT_EQ(metadata.Integer("absent", 7).value(), 7);
  EXPECT_THAT(metadata.Bool("absent"), FailsWith("values.gguf: absent is missing"));
  EXPECT_THAT(metadata.String("int8", ""), FailsWith("int8 is -100, but must be a string"));
  EXPECT_THAT(metadata.Integer("uint64"), FailsWith("must be a whole number"));
  EXPECT_THAT(metadata.Integers("nested"), FailsWith("must be a list of whole numbers"));
}

TEST(GgufTest, ReadsAPublishedVocabularyFile) {
  const auto path = SharedDataPath("vocab/ggml-vocab-llama-spm.gguf");
  if (!path) GTEST_SKIP() << "the reference data is absent";
  ASSERT_OK_AND_ASSIGN(const GgufMetadata metadata, GgufMetadata::Read(*path));
  ASSERT_OK_AND_ASSIGN(const auto tokens, metadata.Strings("tokenizer.ggml.tokens"));
  ASSERT_EQ(tokens.size(), 32000);
  EXPECT_EQ(tokens[2], "</s>");
}

TEST(GgufTest, Version2HasTheSameLayout) {
  const FixtureCopy model("gguf/llama");
  const fs::path path = model.path() / "model.gguf";
  WriteFile(path, ReadFile(path)->replace(0, 5, "GGUF\2"));
  ExpectTheLlama(path);
}

TEST(GgufTest, WhatIsUnsupportedIsNamed) {
  EXPECT_THAT(OpenCheckpoint(Gguf("big-endian.gguf")), FailsWith("big-endian.gguf is big-endian"));
  EXPECT_THAT(OpenCheckpoint(Gguf("values.gguf")),
              AllOf(FailsWith(R"(is "mamba")"), FailsWith("llama, gptneox, qwen2, qwen3")));
  EXPECT_THAT(OpenCheckpoint(Gguf("iq4-xs.gguf")),
              AllOf(FailsWith("blk.0.ffn_up.weight has type IQ4_XS"), FailsWith("BF16, Q8_0, ")));
}

TEST(GgufTest, DamagedHeadersAreRefused) {
  const std::string embedding = "token_embd.weight\2\0\0\0"s;
  const std::string huge = "\xff\xff\xff\xff\xff\xff\xff\x7f";
  const std::string wide = "\xff\xff\xff\x7f\0\0\0\0"s;
  for (const auto& [before, bytes, message] : std::vector<std::array<std::string, 3>>{
           {"GGUF", "\1", "is GGUF version 1. Little-endian GGUF versions 2 and 3"},
           {"GGUF", "\4", "is GGUF version 4"},
           {"", "tjgg", "in the GGML format"},
           {"", "<!DOCTYPE html>", "does not start as a GGUF file does"},
           {"GGUF\3\0\0\0"s, huge, "lists 9223372036854775807 tensors"},
           {"general.architecture", "\x0d", "unknown type 13"},
           {"general.architecture\x08\0\0\0"s, huge, "bytes for a string"},
           {"tokenizer.ggml.tokens\x09\0\0\0\x08\0\0\0"s, huge, "values for an array"},
           {"token_embd.weight", "\x09", "9 dimensions for token_embd.weight"},
           {embedding, huge, "a dimension of"},
           {embedding, wide + wide, "an impossible size or offset"}}) {
    const FixtureCopy model("gguf/llama");
    const fs::path path = model.path() / "model.gguf";
    std::string file = ReadFile(path).value();
    WriteFile(path, file.replace(file.find(before) + before.size(), bytes.size(), bytes));
    EXPECT_THAT(OpenCheckpoint(path), AllOf(FailsWith("model.gguf "), FailsWith(message)));
  }
}

TEST(GgufTest, ACutFileIsNamedWhereverItIsCut) {
  const FixtureCopy model("gguf/llama");
  const fs::path path = model.path() / "model.gguf";
  for (uintmax_t size = fs::file_size(path) - 1; size > 0; size = size * 4 / 5) {
    fs::resize_file(path, size);
    EXPECT_THAT(OpenCheckpoint(path), FailsWith("model.gguf is cut short")) << size;
  }
  WriteFile(path, kLfsPointer);
  EXPECT_THAT(OpenCheckpoint(path), FailsWith("holds a Git LFS pointer"));
  fs::remove(path);
  EXPECT_THAT(OpenCheckpoint(path), FailsWith("cannot read " + path.string()));
}

TEST(GgufTest, ATensorThatIsAbsentOrOfAnotherShapeIsNamed) {
  ASSERT_OK_AND_ASSIGN(const auto checkpoint, OpenCheckpoint(Gguf("qwen2/model.gguf")));
  EXPECT_THAT(checkpoint->Open("lm_head.weight", {264, 32}), FailsWith("lack lm_head.weight"));
  EXPECT_THAT(checkpoint->Open("model.norm.weight", {33}),
              FailsWith("output_norm.weight has shape [32], but"));
}

class GgufPartsTest : public ::testing::Test {
 protected:
  fs::path Part(int number) const {
    return copy.path() / Message("tiny-0000", number, "-of-00003.gguf");
  }

  FixtureCopy copy{"gguf/split"};
};

TEST_F(GgufPartsTest, AllLoadFromTheFirst) { ExpectTheLlama(Part(1)); }

TEST_F(GgufPartsTest, AnotherPartNamesTheFirst) {
  EXPECT_THAT(OpenCheckpoint(Part(2)), FailsWith("Give the first part, " + Part(1).string()));
  EXPECT_THAT(GgufMetadata::Read(Part(3)), FailsWith(Part(1).string()));
}

TEST_F(GgufPartsTest, ARenamedPartIsRefused) {
  fs::copy(Part(1), copy.path() / "a.gguf");
  EXPECT_THAT(OpenCheckpoint(copy.path() / "a.gguf"), FailsWith("is the first of 3 parts"));
  fs::copy(Part(2), copy.path() / "b.gguf");
  EXPECT_THAT(OpenCheckpoint(copy.path() / "b.gguf"), FailsWith("a later part"));
}

TEST_F(GgufPartsTest, SwappedPartsAreRefused) {
  fs::rename(Part(2), copy.path() / "spare");
  fs::rename(Part(3), Part(2));
  fs::rename(copy.path() / "spare", Part(3));
  EXPECT_THAT(OpenCheckpoint(Part(1)),
              AllOf(FailsWith(Part(2).string()), FailsWith("its split.no is 2 and not 1")));
}

TEST_F(GgufPartsTest, ABadPartIsNamed) {
  const std::string name = Part(3).string();
  fs::resize_file(Part(3), fs::file_size(Part(3)) - 100);
  EXPECT_THAT(OpenCheckpoint(Part(1)), FailsWith(name + " is cut short"));
  fs::copy(Part(2), Part(3), fs::copy_options::overwrite_existing);
  EXPECT_THAT(OpenCheckpoint(Part(1)), FailsWith(name + " does not belong with the other parts"));
  WriteFile(Part(3), kLfsPointer);
  EXPECT_THAT(OpenCheckpoint(Part(1)), AllOf(FailsWith(name), FailsWith("Git LFS pointer")));
  fs::remove(Part(3));
  EXPECT_THAT(OpenCheckpoint(Part(1)), FailsWith(name + " is missing"));
}

class GgufBytePartsTest : public ::testing::Test {
 protected:
  // The first cut is in the header, and the others are inside tensors and inside values.
  GgufBytePartsTest() {
    const std::string whole = ReadFile(Gguf("llama/model.gguf")).value();
    WriteFile(Part('a'), whole.substr(0, 1001));
    WriteFile(Part('b'), whole.substr(1001, 30'000));
    WriteFile(Part('c'), whole.substr(31'001, 10));
    WriteFile(Part('d'), whole.substr(31'011));
  }

  std::string Part(char letter) const { return folder.path() / ("tiny.gguf-split-"s + letter); }

  TempDir folder;
};

TEST_F(GgufBytePartsTest, AreReadInPlace) { ExpectTheLlama(Part('a')); }

TEST_F(GgufBytePartsTest, AnotherPartNamesTheFirst) {
  EXPECT_THAT(OpenCheckpoint(Part('b')), FailsWith("Give the first part, " + Part('a')));
}

TEST_F(GgufBytePartsTest, ABadPartIsNamed) {
  fs::resize_file(Part('d'), fs::file_size(Part('d')) + 64);
  EXPECT_THAT(OpenCheckpoint(Part('a')), FailsWith("64 bytes too many"));
  fs::resize_file(Part('d'), 5000);
  EXPECT_THAT(OpenCheckpoint(Part('a')), FailsWith(Part('d') + " or a part before it is cut"));
  fs::remove(Part('c'));
  EXPECT_THAT(OpenCheckpoint(Part('a')), FailsWith(Part('c') + " is missing"));
  WriteFile(Part('b'), kLfsPointer);
  EXPECT_THAT(OpenCheckpoint(Part('a')), AllOf(FailsWith(Part('b')), FailsWith("Git LFS pointer")));
}

}  // namespace
}  // namespace sluice::test
