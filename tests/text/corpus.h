// The corpus and digests of tools/fixtures/make_tokenizers.py.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json.h"
#include "engine/base/random.h"
#include "engine/base/sha256.h"
#include "engine/text/tokenizer.h"

namespace sluice::test {

// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  size_t Below(size_t bound) {
    const uint64_t bits = Mix64(state_);
    state_ += 0x9e3779b97f4a7c15;
    return bits % bound;
  }

  template <typename List>
  const auto& Pick(const List& items) {
    return items[Below(std::size(items))];
  }

 private:
  uint64_t state_;
};

class Digest {
 public:
  void Add(std::string_view line) { lines_.append(line).push_back('\n'); }
  std::string Hex() const { return Sha256Hex(lines_).substr(0, 16); }

 private:
  std::string lines_;
};

// Texts that mix many scripts, code, white space, names of added tokens and random characters.
std::vector<std::string> CorpusChunk(uint64_t seed);

// Every Unicode scalar value in order, each between `before` and `after`.
std::string AllCharacters(std::string_view before = "", std::string_view after = "");

std::string Repeat(std::string_view text, size_t times);

// What `tokenizers` gave.
const Json& Expected();

// A small trained tokenizer, by its name in tests/fixtures/tokenizers.
Json FixtureJson(const std::string& name);

// Aborts if the tokenizer is refused.
std::shared_ptr<const Tokenizer> LoadTokenizer(const Json& file);

}  // namespace sluice::test
