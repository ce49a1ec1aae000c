// A model's folder whose text files went through an editor or a shell.

#include "absl/strings/str_replace.h"
#include "engine/base/files.h"
#include "engine/checkpoint/text_files.h"
#include "engine/model/model_config.h"
#include "tests/checkpoint/tensors.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

using ::testing::AllOf;

constexpr const char* kTemplate = "{% for m in messages %}«{{ m.content }}»{% endfor %}";

// Of UTF-8 whose characters have at most two bytes.
std::string Utf16(const std::string& text, bool big_endian) {
  std::string wide;
  for (size_t i = 0; i < text.size(); ++i) {
    int code = static_cast<uint8_t>(text[i]);
    EXPECT_LT(code, 0xe0);
    if (code >= 0x80) code = (code & 0x1f) << 6 | (text[++i] & 0x3f);
    for (const bool high : {big_endian, !big_endian}) {
      wide += static_cast<char>(high ? code >> 8 : code);
    }
  }
  return wide;
}

class SavedFilesTest : public ::testing::Test {
 protected:
  SavedFilesTest() { WriteFile(model.path() / "chat_template.jinja", kTemplate); }

  // All that the folder's text files decide.
  absl::StatusOr<std::string> Meaning() const {
    ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(model.path()));
    ASSIGN_OR_RETURN(const TextFiles text, ReadTextFiles(model.path()));
    ASSIGN_OR_RETURN(const auto checkpoint, OpenCheckpoint(model.path()));
    ASSIGN_OR_RETURN(const Json tokenizer, ParseJson(text.tokenizer_json));
    return Message(config.spec.Identity(), ::testing::PrintToString(config.eos_ids),
                   ::testing::PrintToString(checkpoint->Names()), text.tokenizer_config_json,
                   text.chat_template, DumpJson(tokenizer));
  }

  FixtureCopy model{"models/llama3-rope-f16"};
  const std::vector<std::string> names = {
      "config.json",    "generation_config.json",       "tokenizer_config.json",
      "tokenizer.json", "model.safetensors.index.json", "chat_template.jinja"};
};

TEST_F(SavedFilesTest, EachCommonFormMeansTheSame) {
  ASSERT_OK_AND_ASSIGN(const std::string clean, Meaning());
  for (const std::string& name : names) {
    const std::string text = ReadFile(model.path() / name).value();
    for (const std::string& saved :
         {"\xef\xbb\xbf" + text, absl::StrReplaceAll(text, {{"\n", "\r\n"}}),
          "\xff\xfe" + Utf16(text, false), "\xfe\xff" + Utf16(text, true),
          text.substr(0, text.find_last_not_of('\n') + 1)}) {
      WriteFile(model.path() / name, saved);
      ASSERT_OK_AND_ASSIGN(const std::string meaning, Meaning());
      EXPECT_TRUE(meaning == clean) << name << ": " << ::testing::PrintToString(saved.substr(0, 9));
    }
  }
}

TEST_F(SavedFilesTest, Utf16WithoutAMarkIsNamed) {
  for (const std::string& name : names) {
    const std::string text = ReadFile(model.path() / name).value();
    WriteFile(model.path() / name, Utf16(text, false));
    EXPECT_THAT(Meaning(), AllOf(FailsWith(name), FailsWith("UTF-16")));
    WriteFile(model.path() / name, text);
  }
}

TEST_F(SavedFilesTest, ATemplateInLatin1IsNamed) {
  WriteFile(model.path() / "chat_template.jinja", "caf\xe9 {{ messages }}");
  EXPECT_THAT(Meaning(), AllOf(FailsWith("chat_template.jinja"), FailsWith("0xE9 at offset 3")));
}

TEST_F(SavedFilesTest, PythonsInfinityCountsOnlyWhereItIsRead) {
  const std::string config = ReadFile(model.path() / "config.json").value();
  const std::string unclosed = config.substr(0, config.rfind('}'));
  WriteFile(model.path() / "config.json", unclosed + R"(, "time_step_limit": [0, Infinity]})");
  ASSERT_OK(Meaning());
  WriteFile(model.path() / "config.json", unclosed + R"(, "hidden_size": Infinity})");
  EXPECT_THAT(Meaning(), FailsWith("config.json: hidden_size is"));
}

}  // namespace
}  // namespace sluice::test
