#pragma once

#include <gmock/gmock.h>

#include <string>
#include <utility>

#include "engine/base/status.h"

namespace sluice::test {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a Status or StatusOr that failed with `text` in its message.
MATCHER_P(FailsWith, text, "fails with " + ::testing::PrintToString(text)) {
  const absl::Status status = StatusOf(arg);
  *result_listener << "status is " << status;
  return !status.ok() && std::string(status.message()).find(text) != std::string::npos;
}

}  // namespace sluice::test

#define ASSERT_OK(expression) ASSERT_EQ(::sluice::test::StatusOf(expression), absl::OkStatus())

#define ASSERT_OK_AND_ASSIGN(target, expression) \
  SLUICE_ASSERT_OK_AND_ASSIGN(SLUICE_CONCAT(result_, __LINE__), target, expression)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SLUICE_ASSERT_OK_AND_ASSIGN(result, target, expression) \
  auto result = (expression);                                   \
  ASSERT_OK(result);                                            \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
