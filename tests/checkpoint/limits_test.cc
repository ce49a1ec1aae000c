// Model files and configs at each stated limit and just past it.
#include "engine/base/limits.h"

#include "engine/checkpoint/gguf_header.h"
#include "engine/checkpoint/pickle.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/text_files.h"
#include "engine/checkpoint/weight_files.h"
#include "engine/checkpoint/zip_directory.h"
#include "engine/model/model_config.h"
#include "engine/model/shard_plan.h"
#include "tests/checkpoint/file_bytes.h"
#include "tests/checkpoint/tensors.h"
#include "tests/support/caps.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

// Joins `item(0)` to `item(count - 1)`.
std::string Repeated(uint64_t count, const std::function<std::string(const std::string&)>& item) {
  std::string text;
  for (uint64_t i = 0; i < count; ++i) text += item(std::to_string(i));
  return text;
}

class FileLimitsTest : public ::testing::Test {
 protected:
  // `read` makes a file that has so much of a thing, and reads it.
  static void ExpectLimit(uint64_t limit, const std::function<absl::Status(uint64_t)>& read) {
    UnderCaps({}, [&] { ASSERT_OK(read(limit)); });
    UnderCaps({}, [&] {
      EXPECT_THAT(read(limit + 1), FailsWith(Message("but the limit is ", limit, ".")));
    });
  }

  // The zeros at its end take no room on the disk.
  std::shared_ptr<const JoinedFile> File(const std::string& bytes, uint64_t zeros = 0) const {
    fs::remove(path);
    WriteFile(path, bytes);
    fs::resize_file(path, bytes.size() + zeros);
    return JoinedFile::Open({path}).value();
  }

  absl::Status ReadGguf(const std::string& bytes, uint64_t zeros = 0) const {
    return ReadGgufHeader(File(bytes, zeros)->path()).status();
  }

  absl::Status ReadPickle(const std::string& bytes) const {
    const auto file = File(bytes);
    FileCursor cursor(*file);
    return Pickle::Read(cursor, [](const std::string& /*global*/) { return true; }).status();
  }

  TempDir folder;
  const fs::path path = folder.path() / "file";
};

TEST_F(FileLimitsTest, SafetensorsHeaderBytes) {
  ExpectLimit(kMaxSafetensorsHeaderBytes, [&](uint64_t bytes) {
    if (bytes > kMaxSafetensorsHeaderBytes)
      return ReadSafetensors(File(U64(bytes), bytes)).status();
    std::string header = R"({"w": {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}})";
    header.resize(bytes, ' ');
    return ReadSafetensors(File(Counted(header))).status();
  });
}

TEST_F(FileLimitsTest, SafetensorsHeaderDepth) {
  UnderCaps({.mebibytes = 64}, [&] {
    const std::string header =
        R"({"__metadata__":)" + std::string(1 << 20, '[') + std::string(1 << 20, ']') + "}";
    EXPECT_THAT(ReadSafetensors(File(Counted(header))), FailsWith(Message(kMaxJsonDepth)));
  });
}

TEST_F(FileLimitsTest, SafetensorsNumbersMustBeWhole) {
  for (const std::string fields : {R"("shape": [1e300], "data_offsets": [0, 4])",
                                   R"("shape": [1], "data_offsets": [0.5, 4.5])",
                                   R"("shape": [1], "data_offsets": [0, 4, 8])"}) {
    EXPECT_THAT(ReadSafetensors(File(Counted(R"({"w": {"dtype": "F32", )" + fields + "}}"), 8)),
                FailsWith("w needs a dtype, a shape and two data_offsets"));
  }
}

TEST_F(FileLimitsTest, GgufHeaderBytes) {
  const std::string start = gguf::Start(0, 1) + gguf::Entry("k", gguf::kString, "");
  ExpectLimit(kMaxGgufHeaderBytes, [&](uint64_t bytes) {
    const uint64_t length = bytes - start.size() - sizeof(uint64_t);
    return ReadGguf(start + U64(length), length);
  });
}

TEST_F(FileLimitsTest, GgufHeaderBytesCountAfterTheLastString) {
  const std::string start = gguf::Start(0, 2) + gguf::Entry("k", gguf::kString, "");
  // The zeros after the string are an empty key, its type and its one byte.
  const uint64_t length = kMaxGgufHeaderBytes - start.size() - 8 - (8 + 4);
  UnderCaps({}, [&] {
    EXPECT_THAT(ReadGguf(start + U64(length), length + 8 + 4 + 1),
                FailsWith(Message(kMaxGgufHeaderBytes + 1, " bytes, but the limit is")));
  });
}

TEST_F(FileLimitsTest, GgufEntries) {
  ExpectLimit(kMaxGgufEntries, [&](uint64_t count) {
    const auto key = [](const std::string& name) { return gguf::Entry(name, gguf::kUint8, "x"); };
    return ReadGguf(gguf::Start(0, count) + Repeated(count, key));
  });
  ExpectLimit(kMaxGgufEntries, [&](uint64_t count) {
    const auto tensor = [](const std::string& name) { return gguf::Tensor(name, {1}, 0, 0); };
    return ReadGguf(gguf::Start(count, 0) + Repeated(count, tensor));
  });
}

TEST_F(FileLimitsTest, GgufValuesOfAllArrays) {
  ExpectLimit(kMaxGgufValues, [&](uint64_t count) {
    return ReadGguf(gguf::Start(0, 2) +
                        gguf::Entry("a", gguf::kArray, gguf::ArrayOf(gguf::kUint8, 1) + "x") +
                        gguf::Entry("b", gguf::kArray, gguf::ArrayOf(gguf::kUint8, count - 1)),
                    count - 1);
  });
}

TEST_F(FileLimitsTest, GgufArrayDepth) {
  ExpectLimit(kMaxGgufArrayDepth, [&](uint64_t depth) {
    const auto outer = [](const std::string& /*number*/) { return gguf::ArrayOf(gguf::kArray, 1); };
    const std::string nested = Repeated(depth - 1, outer) + gguf::ArrayOf(gguf::kUint8, 0);
    return ReadGguf(gguf::Start(0, 1) + gguf::Entry("k", gguf::kArray, nested));
  });
}

TEST_F(FileLimitsTest, ZipMembers) {
  ExpectLimit(kMaxZipMembers, [&](uint64_t count) {
    const auto zeros = [](size_t bytes) { return std::string(bytes, '\0'); };
    const std::string member = "PK\3\4" + zeros(26);
    const std::string before_length = "PK\1\2" + zeros(24);
    const std::string after_length = zeros(16);
    const std::string entries = Repeated(count, [&](const std::string& name) {
      return before_length + U16(name.size()) + after_length + name;
    });
    const std::string end64 = "PK\6\6" + U64(44) + zeros(12) + U64(count) + U64(count) +
                              U64(entries.size()) + U64(member.size());
    const std::string locator = "PK\6\7" + U32(0) + U64(member.size() + entries.size()) + U32(1);
    const auto members =
        ReadZipDirectory(*File(member + entries + end64 + locator + "PK\5\6" + zeros(18)));
    EXPECT_TRUE(!members.ok() || members->size() == count);
    return members.status();
  });
}

TEST_F(FileLimitsTest, PickleOpcodes) {
  ExpectLimit(kMaxPickleOpcodes, [&](uint64_t count) {
    return ReadPickle("N" + std::string(count - 2, '\x85') + ".");
  });
}

TEST_F(FileLimitsTest, PickleStringBytes) {
  ExpectLimit(kMaxPickleStringBytes, [&](uint64_t bytes) {
    return ReadPickle("X" + U32(bytes) + std::string(bytes, 'x') + ".");
  });
  ExpectLimit(kMaxPickleStringBytes, [&](uint64_t bytes) {
    return ReadPickle("c" + std::string(bytes, 'x') + "\nname\n.");
  });
}

class ConfigLimitsTest : public ::testing::Test {
 protected:
  // Of two members with one key, the later counts.
  absl::StatusOr<ModelConfig> ReadWith(const std::string& members) const {
    WriteFile(model.path() / "config.json", config + "," + members + "}");
    return ReadModelConfig(model.path());
  }

  FixtureCopy model{"gguf/llama"};
  const std::string config = Message(
      R"({"model_type": "llama", "num_key_value_heads": 1, "num_hidden_layers": )", kMaxLayers,
      R"(, "num_attention_heads": )", kMaxHeads, R"(, "head_dim": )", kMaxHeadDim,
      R"(, "hidden_size": )", kMaxWidth, R"(, "intermediate_size": )", kMaxWidth,
      R"(, "vocab_size": )", kMaxVocabulary, R"(, "max_position_embeddings": )", kMaxPositions);
};

TEST_F(ConfigLimitsTest, AllSizesMayBeAtTheirLimitsAtOnce) {
  UnderCaps({.mebibytes = 64}, [&] {
    ASSERT_OK_AND_ASSIGN(const ModelConfig read,
                         ReadWith(Message(R"("num_key_value_heads": )", kMaxHeads)));
    // Seven square matrices in a layer, and two tables.
    EXPECT_EQ(read.spec.MatrixParameters(),
              (7.0 * kMaxLayers * kMaxWidth + 2.0 * kMaxVocabulary) * kMaxWidth);
    EXPECT_EQ(read.spec.max_positions, kMaxPositions);
    ASSERT_OK(PlanShards(read.spec, {}, kMostRanks));
  });
}

TEST_F(ConfigLimitsTest, ASizePastItsLimitIsRefusedWithIt) {
  UnderCaps({.mebibytes = 64}, [&] {
    for (const auto& [key, limit] : {std::pair("num_hidden_layers", kMaxLayers),
                                     {"num_attention_heads", kMaxHeads},
                                     {"num_key_value_heads", kMaxHeads},
                                     {"head_dim", kMaxHeadDim},
                                     {"hidden_size", kMaxWidth},
                                     {"intermediate_size", kMaxWidth},
                                     {"vocab_size", kMaxVocabulary},
                                     {"max_position_embeddings", kMaxPositions}}) {
      EXPECT_THAT(ReadWith(Message('"', key, "\": ", limit + 1)),
                  ::testing::AllOf(FailsWith(Message(key, " is ", limit + 1)),
                                   FailsWith(Message(" to ", limit, "."))));
    }
    EXPECT_THAT(ReadWith(R"("head_dim": null, "num_attention_heads": 1)"),
                FailsWith(Message("from 2 to ", kMaxHeadDim, ", not ", kMaxWidth)));
  });
}

constexpr int kMany = 200'000;
constexpr Caps kLinear = {.mebibytes = 512, .processor_time = std::chrono::seconds(5)};

TEST_F(ConfigLimitsTest, LongListsTakeLinearTime) {
  UnderCaps(kLinear, [&] {
    const std::string ids = Repeated(4 * kMany, [](const std::string& id) { return id + ","; });
    ASSERT_OK_AND_ASSIGN(const ModelConfig read, ReadWith(R"("eos_token_id": [)" + ids + "0]"));
    EXPECT_EQ(read.eos_ids.size(), 4 * kMany);
    const std::string halves = Repeated(kMany, [](const std::string& id) { return id + ".5,"; });
    EXPECT_THAT(ReadWith(R"("eos_token_id": [)" + halves + "0]"), FailsWith("must be a token id"));
  });
}

TEST_F(ConfigLimitsTest, LargeObjectsTakeLinearTime) {
  const std::string members =
      Repeated(kMany, [](const std::string& key) { return "\"" + key + "\": {},"; });
  UnderCaps(kLinear, [&] {
    EXPECT_THAT(ReadWith(R"("quantization_config": {"quant_method": "compressed-tensors",
                            "config_groups": {)" +
                         members + R"("last": 7}})"),
                FailsWith("config_groups.last is 7"));
  });
  UnderCaps(kLinear, [&] {
    WriteFile(model.path() / "tokenizer_config.json", "{" + members + R"("a": null, "b": 1})");
    WriteFile(model.path() / "special_tokens_map.json",
              "{" + members + R"("c": 2, "b": 3, "a": 4})");
    ASSERT_OK_AND_ASSIGN(const TextFiles text, ReadTextFiles(model.path()));
    EXPECT_TRUE(text.tokenizer_config_json.ends_with(R"({},"a":4,"b":1,"c":2})"));
  });
}

TEST_F(ConfigLimitsTest, AShardIsReadOnceHoweverItIsSpelt) {
  const fs::path index = model.path() / "index.json";
  WriteFile(index, R"({"weight_map": {"x": "a/b", "y": "./a/b", "z": "a//./b"}})");
  EXPECT_THAT(ReadShardNames(index).value(), ElementsAre("a/b"));
}

}  // namespace
}  // namespace sluice::test
