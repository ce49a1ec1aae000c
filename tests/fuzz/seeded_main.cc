// Runs a fuzzer without libFuzzer. "NAME_fuzzer --runs N" takes the seeds and N mutations of them,
// and "NAME_fuzzer FILE..." takes those files.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <memory>

#include "absl/strings/numbers.h"
#include "engine/base/files.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/mutator.h"

namespace sluice::fuzz {
namespace {

std::string_view running;

void KeepRunningInput(int /*signal*/) {
  constexpr std::string_view kNotice = "The input is kept as ./crash-input\n";
  const int file = open("crash-input", O_WRONLY | O_CREAT | O_TRUNC, 0644);
  if (write(file, running.data(), running.size()) >= 0) {
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kNotice.data(), kNotice.size());
  }
}

bool RunOne(const std::string& input) {
  // A copy of the exact size, so that a sanitizer sees a read past its end.
  const auto copy = std::make_unique<char[]>(input.size());
  input.copy(copy.get(), input.size());
  running = {copy.get(), input.size()};
  const bool accepted = Run(running);
  running = {};
  return accepted;
}

int RunSeeded(int runs) {
  struct sigaction action = {};
  action.sa_handler = KeepRunningInput;
  action.sa_flags = SA_RESETHAND;  // The fault then recurs, and ends the program.
  for (const int signal : {SIGABRT, SIGBUS, SIGFPE, SIGSEGV}) sigaction(signal, &action, nullptr);

  const std::vector<std::string> seeds = Seeds();
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (RunOne(seeds[i])) continue;
    std::cerr << "Seed " << i << " was refused.\n";
    return EXIT_FAILURE;
  }
  Mutator mutator(seeds, Words());
  int accepted = 0;
  for (int run = 0; run < runs; ++run) accepted += RunOne(mutator.Next());
  std::cout << seeds.size() << " seeds; " << accepted << " of " << runs << " mutations accepted\n";
  return EXIT_SUCCESS;
}

int RunFiles(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    const absl::StatusOr<std::string> input = ReadFile(path);
    if (!input.ok()) {
      std::cerr << input.status().message() << "\n";
      return EXIT_FAILURE;
    }
    std::cout << path << (RunOne(*input) ? ": accepted\n" : ": refused\n");
  }
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace sluice::fuzz

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  int runs = 0;
  if (arguments.size() == 2 && arguments[0] == "--runs" && absl::SimpleAtoi(arguments[1], &runs)) {
    return sluice::fuzz::RunSeeded(runs);
  }
  if (!arguments.empty()) return sluice::fuzz::RunFiles(arguments);
  std::cerr << "Usage: " << argv[0] << " --runs N | FILE...\n";
  return EXIT_FAILURE;
}
