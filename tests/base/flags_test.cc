#include "engine/base/flags.h"

#include <gmock/gmock.h>

#include "engine/base/flags_foreign.h"
#include "engine/base/suggestion.h"
#include "tests/support/caps.h"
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
  std::string operand;

  bool operator==(const Settings&) const = default;

  Flags flags() {
    return {{"--port", &port, "", Flag::Range{0, 65535}},
            {"--max-threads", &threads, ""},
            {"--fast", &fast, ""},
            {.name = "--device", .target = &device, .choices = {"auto", "cpu"}},
            {.name = "--name", .target = &names, .environment = "TEST_NAME", .refuse_empty = true},
            {"operand", &operand, ""}};
  }
};

const std::vector<ForeignFlag>& Foreign() {
  using enum ForeignFlag::Takes;
  using enum ForeignFlag::Verdict;
  static const std::vector<ForeignFlag> kRows = {
      {.names = "--max-threads", .takes = kValue, .verdict = kHonoured, .values = "-1"},
      {"-t --workers", kValue, kHonoured, "", "--max-threads=$"},
      {"-a", kValue, kHonoured, "", "--name=$"},
      {"--token", kValue, kHonoured, "", "TEST_TOKEN=$"},
      {"--slow", kNothing, kHonoured},
      {"--no-slow", kNothing, kHonoured, "", "--fast"},
      {"-fa", kSwitch, kNoticed, "Always."},
      {.names = "--stages", .takes = kValue, .verdict = kHonoured, .values = "1"},
      {"--stages", kValue, kRefused, "Use ranks."},
      {.names = "--limits",
       .takes = kValue,
       .verdict = kHonoured,
       .expand = [](const std::string& value) -> absl::StatusOr<std::vector<std::string>> {
         return std::vector<std::string>{"--name=" + value};
       }},
      {.names = "-x", .verdict = kHonoured, .commands = "other"},
  };
  return kRows;
}

// Returns what was printed: a refusal, notices or nothing.
std::string Parse(Settings& settings, std::vector<std::string> arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size());
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  ::testing::internal::CaptureStderr();
  const std::optional<int> exit_code =
      ParseCommandLine({"test", "", settings.flags(), &Foreign()}, pointers);
  std::string printed = ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(exit_code, printed.starts_with("test: ") ? std::optional(2) : std::nullopt);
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

TEST(FlagsTest, AKeyAfterADotOrInAMapMakesAnObject) {
  Settings settings;
  EXPECT_EQ(Parse(settings, {"--limits.a_b", "1.5", "--limits.c=x\""}), "");
  EXPECT_THAT(settings.names, ::testing::ElementsAre(R"({"a_b":1.5})", R"({"c":"x\""})"));
  EXPECT_EQ(ParseConfig(settings, "limits: {a: 1, b: x, c: null}"), "");
  EXPECT_THAT(settings.names, ::testing::ElementsAre(R"({"a":1,"b":"x","c":null})"));
  EXPECT_THAT(Parse(settings, {"--workers.a", "1"}), HasSubstr("no flag or place"));
}

TEST(FlagsTest, ANoBreakSpaceIsNamedUnlessItIsPartOfAValue) {
  Settings settings;
  for (const char* line : {"port:\u00A01", "port: 1\u00A0", "name:\r\u00A0\u00A0- a"}) {
    EXPECT_THAT(ParseConfig(settings, std::string("fast: true\r") + line),
                HasSubstr("has a no-break space"));
  }
  EXPECT_EQ(ParseConfig(settings, "name:\r- a\u00A0b\r- '\u00A0'"), "");
  EXPECT_THAT(settings.names, ::testing::ElementsAre("a\u00A0b", "\u00A0"));
}

TEST(FlagsTest, AConfigFileIsBoundInSizeDepthAndAliases) {
  test::UnderCaps({.mebibytes = 512}, [] {
    Settings settings;
    const std::string longest = "name: " + std::string((1 << 20) - 6, 'a');
    EXPECT_EQ(ParseConfig(settings, longest), "");
    EXPECT_THAT(ParseConfig(settings, longest + "a"), HasSubstr("larger than 1.0 MiB"));
    EXPECT_THAT(ParseConfig(settings, "name: " + std::string(100'000, '[')),
                HasSubstr("line 1 is nested too deeply"));
    std::string aliases = "name: [&a " + std::string(500'000, 'a');
    for (int i = 0; i < 20'000; ++i) aliases += ",*a";
    EXPECT_THAT(ParseConfig(settings, aliases + "]"), HasSubstr("expand to more than 1.0 MiB"));
    EXPECT_THAT(ParseConfig(settings, "name: &a [*a, *a]"), HasSubstr("name needs a value"));
  });
}

TEST(FlagsTest, ARefusalStaysOnItsLine) {
  Settings settings;
  EXPECT_THAT(ParseConfig(settings, R"(port: "\e[2J\n")"), HasSubstr(R"("\x1b[2J\x0a" is not)"));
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

TEST(FlagsTest, IntegersTakeTheSuffixesOfVllm) {
  for (const auto& [text, port] : {std::pair{"4k", 4000}, {"4K", 4096}, {"25.6k", 25600}}) {
    Settings settings;
    EXPECT_EQ(Parse(settings, {"--port", text}), "");
    EXPECT_EQ(settings.port, port);
  }
  Settings settings;
  for (const char* text : {"k", "4kk", "1M", "nank"}) {
    EXPECT_THAT(Parse(settings, {"--port", text}), HasSubstr("is not a number")) << text;
  }
}

TEST(FlagsTest, AMisspellingGetsASuggestion) {
  Settings settings;
  EXPECT_THAT(Parse(settings, {"--prot", "1"}), HasSubstr("Did you mean --port?"));
  EXPECT_THAT(Parse(settings, {"-port", "1"}), HasSubstr("Did you mean --port?"));
  EXPECT_THAT(Parse(settings, {"--wrokers=1"}), HasSubstr("Did you mean --workers?"));
  EXPECT_THAT(ParseConfig(settings, "max_thread: 1"), HasSubstr("Did you mean --max-threads?"));
  EXPECT_EQ(DidYouMean("--max-t", {"--max-threads"}), " Did you mean --max-threads?");
  EXPECT_EQ(DidYouMean("--zebra", {"--port", "--fast"}), "");
  EXPECT_EQ(DidYouMean("-z", {"-t"}), "");
}

TEST(FlagsTest, AValueIsNeverTakenForAFlag) {
  Settings settings;
  EXPECT_EQ(Parse(settings, {"--name", "-t", "--name", "--a_b", "--fast", "--", "--c_d"}), "");
  EXPECT_THAT(settings.names, ::testing::ElementsAre("-t", "--a_b"));
  EXPECT_EQ(settings.operand, "--c_d");
}

TEST(FlagsTest, ForeignFlagsAreHonouredNoticedOrRefused) {
  Settings settings;
  EXPECT_EQ(Parse(settings, {"-t", "-1", "--stages", "1.0", "-a", "x", "-a", "y", "model"}), "");
  EXPECT_EQ(settings, (Settings{.names = {"x", "y"}, .operand = "model"}));
  for (const char* word : {"on", "other"}) {
    EXPECT_THAT(Parse(settings, {"-fa", word}), HasSubstr("-fa is ignored. Always."));
    EXPECT_EQ(settings.operand, word == std::string("on") ? "model" : "other");
  }
  EXPECT_THAT(Parse(settings, {"--stages=2"}), HasSubstr("--stages is not supported. Use ranks."));
  EXPECT_THAT(Parse(settings, {"-x"}), HasSubstr("-x is not a flag of this command"));
}

TEST(FlagsTest, ForeignKeysAreAsForeignFlagsAndFlagsStillWin) {
  Settings settings;
  EXPECT_EQ(ParseConfig(settings, "workers: 2\nslow: false\ntoken: a", {"-t", "3", "--token=b"}),
            "");
  EXPECT_EQ(settings, (Settings{.threads = 3, .fast = true}));
  EXPECT_STREQ(std::getenv("TEST_TOKEN"), "b");
  EXPECT_THAT(ParseConfig(settings, "stages: {a: 1}"), HasSubstr("Use ranks."));
}

}  // namespace
}  // namespace sluice
