// What a fuzzer defines. libfuzzer_main.cc or seeded_main.cc drives it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sluice::fuzz {

// Inputs to start from, made of tests/fixtures. Small ones mutate best.
std::vector<std::string> Seeds();

// Pieces of the format that a mutation may insert, of up to 64 bytes.
std::vector<std::string> Words();

// Feeds the input to the code under test, and aborts through SLUICE_CHECK if a property fails.
// Returns whether the input was accepted: every seed must be, lest the search start at a wall.
bool Run(std::string_view input);

}  // namespace sluice::fuzz
