#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <map>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/limits.h"
#include "engine/base/log.h"
#include "engine/base/machine.h"
#include "engine/base/random.h"
#include "engine/base/sampling_params.h"
#include "engine/base/sha256.h"
#include "engine/base/text_file.h"
#include "engine/base/usage_error.h"
#include "tests/support/caps.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_files.h"

namespace sluice {
namespace {

using test::FailsWith;
using namespace std::string_literals;  // NOLINT(google-build-using-namespace)

class FakeRoot : public test::TempDir {
 public:
  FakeRoot(std::initializer_list<std::pair<const char*, const char*>> files) {
    for (const auto& [name, contents] : files) {
      std::filesystem::create_directories((path() / name).parent_path());
      test::WriteFile(path() / name, contents);
    }
  }
};

TEST(MachineTest, CpuQuotaRoundsDownButNotToZero) {
  const std::map<const char*, std::optional<int>> cases = {
      {"250000 100000\n", 2}, {"50000 100000\n", 1}, {"max 100000\n", std::nullopt}};
  for (const auto& [limit, cores] : cases) {
    const FakeRoot root = {{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", limit}};
    EXPECT_EQ(CgroupCpuQuota(root.path()), cores) << limit;
  }
}

TEST(MachineTest, ThreadsAreTheSmallerOfAffinityAndQuota) {
  const auto under = [](const char* limit) {
    return UsableCores(
        FakeRoot({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", limit}}).path());
  };
  const int unlimited = under("max 100000\n");
  EXPECT_EQ(under("150000 100000\n"), 1);
  EXPECT_EQ(under("250000 100000\n"), std::min(unlimited, 2));
  EXPECT_EQ(under("999900000 100000\n"), unlimited);
}

TEST(MachineTest, AnAncestorsQuotaBindsToo) {
  const FakeRoot root = {{"proc/self/cgroup", "0::/pod/app\n"},
                         {"sys/fs/cgroup/pod/cpu.max", "300000 100000\n"},
                         {"sys/fs/cgroup/pod/app/cpu.max", "800000 100000\n"}};
  EXPECT_EQ(CgroupCpuQuota(root.path()), 3);
}

TEST(MachineTest, ReadsCgroupVersion1) {
  const FakeRoot root = {{"proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n"},
                         {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n"},
                         {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}};
  EXPECT_EQ(CgroupCpuQuota(root.path()), 4);
}

TEST(MachineTest, MemoryIsBoundByTheContainer) {
  const FakeRoot root = {{"proc/meminfo", "MemTotal: 900 kB\nMemAvailable: 800 kB\n"},
                         {"proc/self/cgroup", "0::/\n"},
                         {"sys/fs/cgroup/memory.max", "max\n"},
                         {"sys/fs/cgroup/memory.stat", "anon 1000\nfile 7000\n"}};
  EXPECT_EQ(AvailableMemory(root.path()), 800 * 1024);
  test::WriteFile(root.path() / "sys/fs/cgroup/memory.max", "9000\n");
  EXPECT_EQ(AvailableMemory(root.path()), 8000);
}

TEST(FilesTest, ErrorsNameTheFileAndTheCause) {
  const FakeRoot root = {{"short", "abc"}};
  EXPECT_THAT(ReadFile(root.path() / "absent"), FailsWith("absent: No such file"));
  EXPECT_THAT(ReadFile(root.path()), FailsWith("is not a regular file"));
  std::array<char, 4> bytes = {};
  EXPECT_THAT(InputFile::Open(root.path() / "short")->ReadAt(0, 4, bytes.data()),
              FailsWith("short is cut short"));
}

TEST(TextFileTest, AMarkedEncodingBecomesUtf8AndLineEndsStay) {
  for (const std::string& bytes :
       {"é\r\n"s, "\xEF\xBB\xBFé\r\n"s, "\xFF\xFE\xE9\0\r\0\n\0"s, "\xFE\xFF\0\xE9\0\r\0\n"s,
        "\xFF\xFE\0\0\xE9\0\0\0\r\0\0\0\n\0\0\0"s, "\0\0\xFE\xFF\0\0\0\xE9\0\0\0\r\0\0\0\n"s}) {
    EXPECT_EQ(DecodeText(bytes).value_or("refused"), "é\r\n");
  }
  EXPECT_EQ(WithUnixLineEnds("a\r\n\r\rb\n"), "a\n\n\nb\n");
}

TEST(TextFileTest, Utf16WithoutAMarkIsNamed) {
  const test::TempDir root;
  test::WriteFile(root.path() / "a.json", "{\0}\0"s);
  EXPECT_THAT(ReadJsonFile(root.path() / "a.json"),
              FailsWith("a.json: it holds NUL bytes, so it is UTF-16 without a byte order mark"));
  for (const std::string& text : {"{\0}\0"s, "\0{\0}"s, "\xFF\xFE{\0}\0"s}) {
    EXPECT_THAT(ParseJson(text), FailsWith("UTF-16"));
  }
}

TEST(JsonTest, OnlyAFileMayHoldTheNumbersOfPython) {
  const char* text = R"({"NaN\"": "\\", "a": [null, Infinity, "null", -Infinity, NaN, null]})";
  const FakeRoot root = {{"good", text}, {"bad", "[Infinity, Infinite]"}};
  ASSERT_OK_AND_ASSIGN(const Json json, ReadJsonFile(root.path() / "good"));
  EXPECT_EQ(json["NaN\""], "\\");
  const Json& values = json["a"];
  EXPECT_TRUE(values[0].is_null() && values[5].is_null());
  EXPECT_EQ(values[1], HUGE_VAL);
  EXPECT_EQ(values[2], "null");
  EXPECT_EQ(values[3], -HUGE_VAL);
  EXPECT_TRUE(std::isnan(values[4].get<double>()));
  EXPECT_THAT(ReadJsonFile(root.path() / "bad"), FailsWith("column 12"));
  EXPECT_THAT(ParseJson(text), FailsWith("not valid JSON"));
}

TEST(JsonTest, KeepsOrderAndSkipsAByteOrderMark) {
  EXPECT_EQ(DumpJson(*ParseJson("\xEF\xBB\xBF{\"z\": 1,\r\n\"a\": \"[\\\"\"}")),
            R"({"z":1,"a":"[\""})");
}

TEST(JsonTest, BuildsWhatTheLibraryBuilds) {
  for (const char* text :
       {"7", "null", R"("é")", "[]", "{}",
        R"({"b": [1, -2, 2.5, true, {}], "a": {"x": null}, "b": [[18446744073709551615]]})"}) {
    EXPECT_EQ(DumpJson(*ParseJson(text)), Json::parse(text).dump());
  }
  EXPECT_THAT(ParseJson("{} 1"), FailsWith("expected end of input"));
  EXPECT_THAT(ParseJson("1e999"), FailsWith("overflow"));
}

TEST(JsonTest, SaysWhereTheTextGoesWrong) {
  EXPECT_THAT(ParseJson("{\n\"a\": }"), FailsWith("line 2, column 6"));
}

TEST(JsonTest, LimitsNesting) {
  test::UnderCaps({.mebibytes = 256}, [] {
    const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
    ASSERT_OK(ParseJson(nested(kMaxJsonDepth)));
    ASSERT_OK(ParseJson('"' + nested(1000) + '"'));
    EXPECT_THAT(ParseJson(nested(kMaxJsonDepth + 1)), FailsWith("128 levels"));
    EXPECT_THAT(ParseJson(nested(kMaxRequestBytes / 2)), FailsWith("128 levels"));
  });
}

// At the greatest depth, where a copy at each level would show too.
TEST(JsonTest, WidthCostsLinearTimeAndMemory) {
  test::UnderCaps({.mebibytes = 512, .processor_time = std::chrono::seconds(10)}, [] {
    constexpr size_t kKeys = 300'000;
    std::string text;
    for (int depth = 2; depth < kMaxJsonDepth; depth += 2) text += R"([{"a":)";
    text += "{";
    for (size_t i = 0; i < 2 * kKeys; ++i) {
      text.append("\"").append(std::to_string(i % kKeys)).append(i < kKeys ? "\":0," : "\":1,");
    }
    text += R"("list":[)";
    for (size_t i = 0; i < kKeys; ++i) text += "0,";
    text += "0]}";
    for (int depth = 2; depth < kMaxJsonDepth; depth += 2) text += "}]";

    ASSERT_OK_AND_ASSIGN(const Json json, ParseJson(text));
    const Json* wide = &json;
    while (wide->is_array()) wide = &wide->front().front();
    EXPECT_EQ(wide->size(), kKeys + 1);
    EXPECT_EQ(wide->at("7"), 1);
    EXPECT_EQ(wide->back().size(), kKeys + 1);
  });
}

// What is logged after "message".
std::string Logged(const char* format, const std::string& text, const LogFields& fields = {}) {
  InitLogging("test", "info", format);
  ::testing::internal::CaptureStderr();
  LogLine(LogLevel::kError, "message" + text, fields);
  const std::string line = ::testing::internal::GetCapturedStderr();
  InitLogging("test", "info");
  return line.substr(line.rfind("message") + "message"s.size());
}

TEST(LogTest, TextCannotForgeALine) {
  EXPECT_EQ(Logged("text", "a\nb\x1b[0m\r\0\x7f"s), "a\\x0ab\\x1b[0m\\x0d\\x00\\x7f\n");
  EXPECT_EQ(Logged("text", "\xC2\x85\xC2\x9B\xE2\x80\xA8"),
            "\\xc2\\x85\\xc2\\x9b\\xe2\\x80\\xa8\n");
  EXPECT_EQ(Logged("text", "é\u00A0…\x9B[2J\xC0\x8A"), "é\u00A0…\uFFFD[2J\uFFFD\uFFFD\n");
  EXPECT_EQ(Logged("json", "\"}\n\u2028\x9B"), R"(\"}\n\u2028\ufffd"})"s + "\n");
}

TEST(LogTest, AValueCannotForgeAField) {
  const LogFields fields = {{"id", "a b=\"\n\u0085\xFF"s}};
  const std::string value = R"("a b=\"\n\u0085\ufffd")";
  EXPECT_EQ(Logged("text", "", fields), " id=" + value + "\n");
  EXPECT_EQ(Logged("json", "", fields), R"(","id":)" + value + "}\n");
}

TEST(LogTest, AUsageErrorHasItsOwnExitCode) {
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(ExitCode(AsUsageError(absl::OkStatus())), 0);
  EXPECT_EQ(ExitCode(InvalidArgument("a file")), 1);
  EXPECT_EQ(ExitCode(UsageError("a flag")), 2);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::EndsWith("a flag\n"));
}

TEST(HashTest, MatchesPublishedVectors) {
  EXPECT_EQ(Sha256Hex("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(Mix64(0), 0xe220a8397b1dcdaf);
}

TEST(RandomTest, IsUniformAlongEachArgument) {
  constexpr int kDraws = 16'000;
  for (int argument = 0; argument < 3; ++argument) {
    std::array<int, 16> bins = {};
    for (int i = 0; i < kDraws; ++i) {
      const double value =
          CounterUniform(argument == 0 ? i : 0, argument == 1 ? i : 0, argument == 2 ? i : 0);
      ++bins.at(static_cast<size_t>(value * 16));
    }
    double chi_square = 0;
    for (const int count : bins) chi_square += (count - 1000.0) * (count - 1000.0) / 1000;
    EXPECT_LT(chi_square, 37.7);  // The 99.9th percentile for 15 degrees of freedom.
  }
}

TEST(LengthTest, ThePromptAndTheAnswerShareTheContext) {
  ASSERT_OK(ValidateLength(63, 1, 64));
  ASSERT_OK(ValidateLength(64, 0, 64));
  EXPECT_THAT(ValidateLength(64, 1, 64), FailsWith("prompt has 64 tokens"));
  EXPECT_THAT(ValidateLength(60, 5, 64), FailsWith("at most 4"));
  EXPECT_THAT(ValidateLength(0, 5, 64), FailsWith("prompt is empty"));
}

}  // namespace
}  // namespace sluice
