// A tokenizer as data: what a file says, before anything is compiled or indexed.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/token.h"
#include "engine/text/string_list.h"

namespace sluice {

struct AddedToken {
  std::string content;
  std::string name;  // What is matched and decoded: the content, normalized if `normalized`.
  bool special = false;
  bool normalized = false;   // Matched after the normalizer, not before it.
  bool single_word = false;  // Not matched next to a word character.
  bool lstrip = false;       // Swallows the white space before it.
  bool rstrip = false;       // Swallows the white space after it.
};

// NFD, NFC, NFKD or NFKC.
struct NormalForm {
  bool compatibility = false;
  bool composed = false;
};

// In the order in which they are applied.
struct NormalizerSpec {
  std::optional<NormalForm> form;
  bool prepend_mark = false;  // "▁" goes before each stretch of text between added tokens.
  bool mark_spaces = false;   // Spaces become "▁".
};

// Which of the pieces that do not start with "▁" get one: all, or the one that starts the text.
enum class PrependScheme { kAlways, kFirst, kNever };

// What becomes of the matches of a pre-tokenizer's pattern.
enum class SplitBehavior { kIsolated, kRemoved, kContiguous, kMergedWithPrevious, kMergedWithNext };

struct PreTokenizerStep {
  std::optional<std::string> pattern;  // In Oniguruma's syntax.
  SplitBehavior behavior = SplitBehavior::kIsolated;
  bool invert = false;  // The text between matches counts as the matches.
  bool add_prefix_space = false;
  bool byte_level = false;  // Later steps see the pieces spelled in the byte alphabet.
  std::optional<PrependScheme> metaspace;  // If set, spaces first become "▁".
};

struct BpeSpec {
  StringList spellings;
  std::vector<TokenId> ids;  // Of each spelling.
  StringList merges;         // Left part, right part, left part, ...; best merge first.
  std::optional<std::string> unknown_token;
  bool fuse_unknown = false;
  bool ignore_merges = false;  // A word that is in the vocabulary is taken whole.
  bool byte_level = false;     // Merging starts from bytes in the byte alphabet, not characters.
  bool byte_fallback = false;  // A character without a token becomes tokens such as "<0x0A>".
};

// How spellings become text.
struct DecoderSpec {
  bool byte_level = false;         // They are in the byte alphabet. Excludes the others.
  bool unmark_spaces = false;      // "▁" is a space.
  bool byte_tokens = false;        // "<0x0A>" is that byte.
  bool drops_first_space = false;  // Of the whole text, since encoding put it there.
};

struct TokenizerSpec {
  std::vector<AddedToken> added_tokens;
  NormalizerSpec normalizer;
  std::vector<PreTokenizerStep> pre_tokenizer;  // At most one step is byte-level.
  BpeSpec model;
  std::vector<TokenId> prefix;  // What the post-processor puts around a text.
  std::vector<TokenId> suffix;
  DecoderSpec decoder;
};

// Errors name the part of tokenizer.json at fault.
absl::StatusOr<TokenizerSpec> ParseTokenizerJson(std::string_view text);

}  // namespace sluice
