#include "tests/fuzz/mutator.h"

#include <utility>

namespace sluice::fuzz {

Mutator::Mutator(std::vector<std::string> seeds, std::vector<std::string> words)
    : seeds_(std::move(seeds)), words_(std::move(words)) {
  // The extremes of a count, in binary and in text.
  words_.insert(words_.end(), {std::string(8, '\0'), std::string(8, '\xff'), "\xff\xff\xff\x7f",
                               "-1", "2147483648", "18446744073709551615"});
}

std::string Mutator::Next() {
  std::string input = AnyOf(seeds_);
  for (size_t changes = 1 + Below(4); changes > 0; --changes) Change(input);
  return input;
}

void Mutator::Change(std::string& input) {
  const size_t at = Below(input.size() + 1);
  const size_t length = 1 + Below(size_t{1} << Below(8));
  const std::string& word = AnyOf(words_);
  const std::string& other = AnyOf(seeds_);
  switch (Below(8)) {
    case 0:
      input.erase(at, length);
      break;
    case 1:
      input.insert(at, word);
      break;
    case 2:
      input.replace(at, word.size(), word);
      break;
    case 3:
      input.insert(at, input.substr(at, length));
      break;
    case 4:
      input.insert(at, other, Below(other.size() + 1), length);
      break;
    case 5:
      if (Below(4) == 0) input.resize(at);
      break;
    default:
      if (at < input.size()) input[at] = static_cast<char>(input[at] ^ (1 << Below(8)));
  }
}

}  // namespace sluice::fuzz
