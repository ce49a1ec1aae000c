#pragma once

namespace sluice {
[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);
}  // namespace sluice

// Aborts on a broken invariant. Whatever a user, file or peer can cause returns a Status instead.
#define SLUICE_CHECK(condition) \
  ((condition) ? void() : ::sluice::CheckFailed(#condition, __FILE__, __LINE__))
