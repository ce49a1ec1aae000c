// The patterns that most vocabularies cut words by, and plain loops that cut in the same places
// several times as fast as a regular expression does.
#pragma once

#include <string_view>

#include "engine/text/words.h"

namespace sluice {

inline constexpr char kGpt2Pattern[] =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr char kLlama3Pattern[] =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr char kQwenPattern[] =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// The Digits step asks Rust, which knows the numerals of Unicode 17 too.
inline constexpr char kDigitPattern[] = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

// Gives `sink` each match in `text`, which must be valid UTF-8, and each stretch between two.
using WordScanner = void (*)(std::string_view text, WordsSink sink);

// Null for any but the patterns above.
WordScanner ScannerFor(std::string_view pattern);

}  // namespace sluice
