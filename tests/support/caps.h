// Runs part of a test under a cap on memory and processor time.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>

namespace sluice::test {

struct Caps {
  size_t mebibytes = 1024;  // Of address space, beyond what the test has already.
  std::chrono::seconds processor_time{20};
};

// Runs `body` in a child process, and fails the test if an expectation in it fails, if it crashes
// or if it passes a cap. The caps are there to catch quadratic work, not to measure: leave a factor
// of ten. Under a sanitizer memory is not capped, and there is ten times the time. The child has
// none of the caller's threads.
void UnderCaps(Caps caps, const std::function<void()>& body);

}  // namespace sluice::test
