// The conformance suite's fixture. Each of its tests runs on every back end in AllBackends.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "kernels/devices.h"

namespace sluice::test {

using Floats = std::vector<float>;

// The largest relative error of one float32 operation.
inline constexpr double kRoundoff = 0x1p-24;

struct BackendCase {
  std::string name;
  std::function<std::unique_ptr<Backend>()> make;
};

// The reference, and each instruction set that this processor runs on one and three threads.
std::vector<BackendCase> AllBackends();

// A back end, reserved for any test's work, with shorthand for moving data.
class Device {
 public:
  explicit Device(std::unique_ptr<Backend> backend);

  Backend* operator->() const { return backend_.get(); }

  std::unique_ptr<Tensor> Upload(const Floats& values, int cols) const;
  // Filled with NaN, so that an output which an op leaves unwritten shows.
  std::unique_ptr<Tensor> Blank(int rows, int cols) const;
  // Rounds the values to `dtype`.
  std::unique_ptr<Weight> UploadWeight(const Floats& values, int cols, DType dtype) const;
  Floats Download(const Tensor& tensor) const;

 private:
  std::unique_ptr<Backend> backend_;
};

class Conformance : public ::testing::TestWithParam<BackendCase> {
 protected:
  // Uniform in [-scale, scale].
  Floats Random(int count, float scale = 1);

  const Device device_{GetParam().make()};
  const Device oracle_{NewReferenceBackend()};
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): tests repeat.
};

// Whether |actual[i] - expected[i]| <= bound(i) throughout.
::testing::AssertionResult Within(const Floats& actual, const Floats& expected,
                                  const std::function<double(size_t)>& bound);
::testing::AssertionResult SameBits(const Floats& actual, const Floats& expected);

Floats Rows(const Floats& values, int cols, int first, int count);

}  // namespace sluice::test
