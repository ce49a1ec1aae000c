// Continues a prompt with the engine inside this process, without a server.
//
//   cmake --build build --target embed_engine
//   build/bin/embed_engine MODEL "The capital of France is"

#include <iostream>

#include "sluice/model.h"

namespace {

absl::Status Continue(const char* name, const char* prompt) {
  const auto model = sluice::Model::Load(name);
  if (!model.ok()) return model.status();
  const auto ids = (*model)->Tokenize(prompt);
  if (!ids.ok()) return ids.status();

  sluice::CompletionOptions options;
  options.max_tokens = 32;
  options.temperature = 0;
  const auto print = [](std::string_view piece) {
    return (std::cout << piece << std::flush).good();
  };
  const auto completion = (*model)->Complete(*ids, options, print);
  std::cout << '\n';
  return completion.status();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: embed_engine MODEL PROMPT\n";
    return 2;
  }
  const absl::Status status = Continue(argv[1], argv[2]);
  if (!status.ok()) std::cerr << "embed_engine: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
