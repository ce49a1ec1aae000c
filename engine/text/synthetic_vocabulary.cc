#include "engine/text/synthetic_vocabulary.h"

#include <map>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/text/byte_alphabet.h"

namespace sluice {
namespace {

constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";

std::map<TokenId, std::string> PlaceSpecialTokens(int vocab_size,
                                                  std::span<const TokenId> eos_ids) {
  std::map<TokenId, std::string> names;
  for (const TokenId id : eos_ids) {
    if (id < 0 || id >= vocab_size) continue;
    names.emplace(id, names.empty() ? "<|im_end|>" : absl::StrCat("<|end_", id, "|>"));
  }
  const auto place_highest = [&](const char* name) {
    TokenId id = vocab_size - 1;
    while (names.contains(id)) --id;
    if (id >= 0) names.emplace(id, name);
  };
  if (names.empty()) place_highest("<|im_end|>");
  place_highest("<|im_start|>");
  return names;
}

// Starts the next item of a comma-separated list.
std::string& NextItem(std::string& list) { return list.empty() ? list : list += ','; }

// Makes the spellings of ordinary tokens, escaped for JSON: the bytes, then words in order of
// length, each an earlier word and one more letter.
class OrdinaryTokens {
 public:
  OrdinaryTokens() {
    stems_.push_back(SpellBytes(" "));
    for (const char letter : kLetters) stems_.emplace_back(1, letter);
  }

  std::string Next() { return bytes_ < 256 ? NextByte() : NextWord(); }

  const std::string& merges() const { return merges_; }

 private:
  std::string NextByte() {
    const char byte = static_cast<char>(bytes_++);
    return absl::StrCat(byte == '"' || byte == '\\' ? "\\" : "", SpellBytes({&byte, 1}));
  }

  std::string NextWord() {
    const std::string& stem = stems_[words_ / kLetters.size()];
    const std::string letter(1, kLetters[words_++ % kLetters.size()]);
    absl::StrAppend(&NextItem(merges_), "\"", stem, " ", letter, "\"");
    return stems_.emplace_back(stem + letter);
  }

  int bytes_ = 0;
  size_t words_ = 0;
  std::vector<std::string> stems_;
  std::string merges_;
};

}  // namespace

std::string SyntheticTokenizerJson(int vocab_size, std::span<const TokenId> eos_ids) {
  const std::map<TokenId, std::string> specials = PlaceSpecialTokens(vocab_size, eos_ids);
  std::string added;
  for (const auto& [id, name] : specials) {
    absl::StrAppend(&NextItem(added), R"({"id":)", id, R"(,"content":")", name,
                    R"(","special":true,"normalized":false,"single_word":false,)"
                    R"("lstrip":false,"rstrip":false})");
  }
  OrdinaryTokens ordinary;
  std::string vocab;
  for (TokenId id = 0; id < vocab_size; ++id) {
    const auto special = specials.find(id);
    absl::StrAppend(&NextItem(vocab), "\"",
                    special == specials.end() ? ordinary.Next() : special->second, "\":", id);
  }
  constexpr char kByteLevel[] =
      R"({"type":"ByteLevel","add_prefix_space":false,"trim_offsets":true,"use_regex":true})";
  return absl::StrCat(R"({"version":"1.0","added_tokens":[)", added, R"(],"pre_tokenizer":)",
                      kByteLevel, R"(,"decoder":)", kByteLevel,
                      R"(,"model":{"type":"BPE","vocab":{)", vocab, R"(},"merges":[)",
                      ordinary.merges(), "]}}");
}

}  // namespace sluice
