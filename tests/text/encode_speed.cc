// Sluice's side of scripts/benchmark_tokenizer.py. It prints a model's tokenizer.json on one line.
// Then it answers each line, a JSON list of texts, with their ids and the CPU time of encoding
// them.
#include <ctime>
#include <iostream>
#include <string>
#include <vector>

#include "engine/base/json.h"
#include "engine/base/status.h"
#include "engine/checkpoint/text_files.h"
#include "engine/text/tokenizer.h"

namespace sluice {
namespace {

absl::Status Run(const char* model) {
  ASSIGN_OR_RETURN(const TextFiles files, ReadTextFiles(model));
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::FromJson(files.tokenizer_json));
  std::cout << DumpJson(files.tokenizer_json) << '\n' << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    ASSIGN_OR_RETURN(const Json texts, ParseJson(line));
    std::vector<std::vector<TokenId>> ids;
    const std::clock_t start = std::clock();
    for (const Json& text : texts) {
      if (!text.is_string()) return InvalidArgument("a line must be a list of strings");
      ASSIGN_OR_RETURN(ids.emplace_back(),
                       tokenizer->Encode(text.get_ref<const std::string&>(), false));
    }
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    std::cout << DumpJson({{"seconds", seconds}, {"ids", ids}}) << '\n' << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? sluice::Run(argv[1]) : sluice::InvalidArgument("usage: encode_speed MODEL");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
