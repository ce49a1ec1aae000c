// Joins a fuzzer to libFuzzer. "NAME_fuzzer --prepare FOLDER" writes FOLDER/seeds/ and
// FOLDER/words.

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/strings/str_format.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/test_files.h"

namespace sluice::fuzz {
namespace {

void Prepare(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder / "seeds");
  int number = 0;
  for (const std::string& seed : Seeds()) {
    test::WriteFile(folder / "seeds" / std::to_string(number++), seed);
  }
  // libFuzzer takes an empty dictionary for a missing one.
  std::string dictionary = "# Written by --prepare.\n";
  for (const std::string& word : Words()) {
    dictionary += '"';
    for (const unsigned char byte : word) absl::StrAppendFormat(&dictionary, "\\x%02x", byte);
    dictionary += "\"\n";
  }
  test::WriteFile(folder / "words", dictionary);
}

}  // namespace
}  // namespace sluice::fuzz

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer declares it so.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  if (*argc == 3 && std::string_view((*argv)[1]) == "--prepare") {
    sluice::fuzz::Prepare((*argv)[2]);
    std::exit(EXIT_SUCCESS);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  sluice::fuzz::Run({reinterpret_cast<const char*>(data), size});
  return 0;
}
