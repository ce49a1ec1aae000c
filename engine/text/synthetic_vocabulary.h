#pragma once

#include <span>
#include <string>

#include "engine/base/token.h"

namespace sluice {

// A byte-level BPE tokenizer.json of exactly `vocab_size` ids, for a model that has no
// files but its config.
//
// The `eos_ids` inside the vocabulary are special tokens, the first of them <|im_end|>.
// <|im_start|>, and <|im_end|> if there is no such id, take the highest ids left. The lowest free
// ids are the 256 bytes, and the others are short words of ASCII letters and spaces. A vocabulary
// too small for all bytes keeps the lowest ones, and the rest then encode to nothing.
std::string SyntheticTokenizerJson(int vocab_size, std::span<const TokenId> eos_ids);

}  // namespace sluice
