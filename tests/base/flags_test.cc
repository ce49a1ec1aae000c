#include "engine/base/flags.h"

#include <gmock/gmock.h>

#include "tests/support/test_files.h"

namespace sluice {
namespace {

using ::testing::HasSubstr;

struct Settings {
  int port = 8000;
  std::optional<int> threads;
  bool fast = false;
  std::string device = "auto";
  std::vector<std::string> names;

  bool operator==(const Settings&) const = default;

  Flags flags() {
    return {{"--port", &port, "", Flag::Range{0, 65535}},
            {"--max-threads", &threads, ""},
            {"--fast", &fast, ""},
            {.name = "--device", .target = &device, .choices = {"auto", "cpu"}},
            {.name = "--name", .target = &names, .environment = "TEST_NAME", .refuse_empty = true}};
  }
};

// Returns what was printed on a refusal, or nothing.
std::string Parse(Settings& settings, std::vector<std::string> arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size());
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  ::testing::internal::CaptureStderr();
  const std::optional<int> exit_code = ParseCommandLine({"test", "", settings.flags()}, pointers);
  std::string printed = ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(exit_code, printed.empty() ? std::nullopt : std::optional(2));
  return printed;
}

std::string ParseConfig(Settings& settings, std::string_view yaml,
                        std::vector<std::string> arguments = {}) {
  const test::TempDir folder;
  test::WriteFile(folder.path() / "config.yaml", yaml);
  arguments.push_back("--config=" + (folder.path() / "config.yaml").string());
  return Parse(settings, arguments);
}

TEST(FlagsTest, ValuesSurviveTheTripToAnotherProcess) {
  for (Settings sent : {Settings{}, Settings{0, 3, true, "cpu", {"a b", "--c=d", "e,f"}}}) {
    Settings received;
    EXPECT_EQ(Parse(received, ToArguments(sent.flags())), "");
    EXPECT_EQ(received, sent);
  }
}

TEST(FlagsTest, AListIsSeveralWordsOrOneInBrackets) {
  Settings settings;
  EXPECT_EQ(Parse(settings, {"--name", "a", "b", "--name", "[c,d]"}), "");
  EXPECT_THAT(settings.names, ::testing::ElementsAre("a", "b", "c", "d"));
}

TEST(FlagsTest, FlagsWinOverTheConfigFile) {
  Settings settings;
  EXPECT_EQ(
      ParseConfig(settings, "\xEF\xBB\xBFport: 1\r\nmax_threads: 2\r\nfast: true\r\nname: [a, b]",
                  {"--port", "9"}),
      "");
  EXPECT_EQ(settings, (Settings{9, 2, true, "auto", {"a", "b"}}));
}

TEST(FlagsTest, UnderscoresAndLeadingZerosAreHarmless) {
  Settings settings;
  EXPECT_EQ(Parse(settings, {"--max_threads=3", "--port", "0512", "--name=a_b"}), "");
  EXPECT_EQ(settings, (Settings{512, 3, false, "auto", {"a_b"}}));
}

TEST(FlagsTest, AnEmptyValueDoesNotPassForNone) {
  Settings settings;
  EXPECT_THAT(Parse(settings, {"--name", ""}), HasSubstr("--name: the value is empty"));
  EXPECT_THAT(Parse(settings, {"--name=", "--fast"}), HasSubstr("--name: the value is empty"));
  EXPECT_THAT(ParseConfig(settings, "name:"), HasSubstr("name needs a value"));
  setenv("TEST_NAME", "", 1);
  EXPECT_THAT(Parse(settings, {}), HasSubstr("TEST_NAME: the variable is set but empty"));
  unsetenv("TEST_NAME");
}

TEST(FlagsTest, RefusalsNameTheFlag) {
  Settings settings;
  EXPECT_THAT(Parse(settings, {"--port", "70000"}), HasSubstr("--port: \"70000\" is not a number"));
  EXPECT_THAT(Parse(settings, {"--device", "tpu"}), HasSubstr("--device: tpu"));
  EXPECT_THAT(Parse(settings, {"--prot", "1"}), HasSubstr("no flag or place for \"--prot\""));
  EXPECT_THAT(ParseConfig(settings, "port: 1\nport: 2"), HasSubstr("port is given twice"));
  EXPECT_THAT(Parse(settings, {"--config", "/absent.yaml"}), HasSubstr("/absent.yaml"));
  EXPECT_THAT(ParseConfig(settings, "prot: 1"), HasSubstr("no flag is named --prot"));
  EXPECT_THAT(ParseConfig(settings, "port: [1"), HasSubstr("--config: "));
}

}  // namespace
}  // namespace sluice
