#include <gtest/gtest.h>

#include <array>
#include <map>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/limits.h"
#include "engine/base/log.h"
#include "engine/base/machine.h"
#include "engine/base/random.h"
#include "engine/base/sampling_params.h"
#include "engine/base/sha256.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_files.h"

namespace sluice {
namespace {

using test::FailsWith;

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
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  ASSERT_OK(ParseJson(nested(kMaxJsonDepth)));
  ASSERT_OK(ParseJson('"' + nested(1000) + '"'));
  EXPECT_THAT(ParseJson(nested(kMaxJsonDepth + 1)), FailsWith("128 levels"));
}

TEST(LogTest, TextCannotForgeALine) {
  ::testing::internal::CaptureStderr();
  LogError("a\nb\x1b[0m");
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::EndsWith("a\\x0ab\\x1b[0m\n"));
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
