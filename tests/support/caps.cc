#include "tests/support/caps.h"

#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <new>

namespace sluice::test {
namespace {

#ifdef SLUICE_SANITIZED
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

constexpr int kOutOfMemory = 77;

rlim_t AddressSpaceBytes() {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

void Apply(Caps caps) {
  const rlim_t seconds = caps.processor_time.count() * (kSanitized ? 10 : 1);
  const rlimit time = {seconds, seconds + 1};
  const rlimit no_core = {0, 0};
  ASSERT_EQ(setrlimit(RLIMIT_CPU, &time), 0);
  ASSERT_EQ(setrlimit(RLIMIT_CORE, &no_core), 0);
  if (kSanitized) return;
  mallopt(M_ARENA_MAX, 1);  // Each further arena would reserve 64 MiB.
  const rlim_t bytes = AddressSpaceBytes() + (caps.mebibytes << 20);
  const rlimit memory = {bytes, bytes};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &memory), 0);
  std::set_new_handler([] { _exit(kOutOfMemory); });
}

// An exception must not unwind into the child's copy of the test runner.
[[noreturn]] void BeTheChild(Caps caps, const std::function<void()>& body) noexcept {
  Apply(caps);
  body();
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

}  // namespace

void UnderCaps(Caps caps, const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) BeTheChild(caps, body);
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGXCPU) {
    FAIL() << "It took over " << caps.processor_time.count() << " s of processor time.";
  }
  ASSERT_TRUE(WIFEXITED(status)) << "It ended with: " << strsignal(WTERMSIG(status));
  ASSERT_NE(WEXITSTATUS(status), kOutOfMemory) << "It took over " << caps.mebibytes << " MiB.";
  ASSERT_EQ(WEXITSTATUS(status), 0) << "An expectation under the caps failed.";
}

}  // namespace sluice::test
