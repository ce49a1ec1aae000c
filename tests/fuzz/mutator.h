#pragma once

#include <random>
#include <string>
#include <vector>

namespace sluice::fuzz {

// Damages seeds blindly, and in the same way on every run.
class Mutator {
 public:
  Mutator(std::vector<std::string> seeds, std::vector<std::string> words);

  // A seed with one to four changes.
  std::string Next();

 private:
  size_t Below(size_t bound) { return random_() % bound; }
  const std::string& AnyOf(const std::vector<std::string>& list) {
    return list[Below(list.size())];
  }
  void Change(std::string& input);

  std::vector<std::string> seeds_;
  std::vector<std::string> words_;
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): it must repeat.
};

}  // namespace sluice::fuzz
