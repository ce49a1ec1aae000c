#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/base/check.h"
#include "engine/text/pre_tokenizer.h"

namespace sluice::test {

// Aborts if the text cannot be split.
inline std::vector<std::string> WordsOf(const PreTokenizer& steps, std::string_view text) {
  std::vector<std::string> all;
  const auto keep = [&](const Words& words) {
    for (size_t i = 0; i < words.size(); ++i) all.emplace_back(words[i]);
  };
  SLUICE_CHECK(steps.Split(text, keep, /*starts_input=*/true).ok());
  return all;
}

}  // namespace sluice::test
