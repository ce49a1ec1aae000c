#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <sstream>

namespace sluice::test {

// Checks a RapidCheck property on `cases` inputs from a fixed seed.
template <typename Property>
void CheckProperty(int cases, Property&& property) {
  rc::detail::TestParams params;
  params.seed = 1;
  params.maxSuccess = cases;
  const auto result = rc::detail::checkTestable(std::forward<Property>(property),
                                                rc::detail::TestMetadata(), params);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << message.str();
}

// From `min` to `max`, both included.
inline int Pick(int min, int max) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(min, max + 1));
}

}  // namespace sluice::test
