// The host-side pieces under the back ends: number formats and the thread pool.

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <set>
#include <thread>

#include "kernels/cpu/thread_pool.h"
#include "kernels/devices.h"
#include "kernels/dtype.h"
#include "tests/support/status_matchers.h"

namespace sluice {
namespace {

struct Format {
  DType dtype;
  int fraction_bits;
  int bias;
  int infinity;
};

// A non-negative value as IEEE 754 defines it, with infinity as the next step up.
double ValueOf(const Format& format, int bits) {
  const int exponent = bits >> format.fraction_bits;
  const int significand =
      (bits & ((1 << format.fraction_bits) - 1)) | (exponent > 0 ? 1 << format.fraction_bits : 0);
  return std::ldexp(significand, std::max(exponent, 1) - format.bias - format.fraction_bits);
}

float Decode(DType dtype, uint16_t bits) {
  float value = 0;
  DecodeFloats(dtype, &bits, 1, &value);
  return value;
}

int Encode(DType dtype, float value) {
  uint16_t bits = 0;
  EncodeFloats(dtype, &value, 1, &bits);
  return bits;
}

TEST(DTypeTest, EveryValueDecodesExactlyAndEveryMidpointRoundsToEven) {
  for (const Format& format :
       {Format{DType::kFloat16, 10, 15, 0x7c00}, Format{DType::kBFloat16, 7, 127, 0x7f80}}) {
    const DType dtype = format.dtype;
    for (int bits = 0; bits < format.infinity; ++bits) {
      const auto value = static_cast<float>(ValueOf(format, bits));
      const auto middle = static_cast<float>((value + ValueOf(format, bits + 1)) / 2);
      ASSERT_EQ(Decode(dtype, bits), value);
      ASSERT_EQ(Decode(dtype, bits | 0x8000), -value);
      ASSERT_EQ(Encode(dtype, -value), bits | 0x8000);
      ASSERT_EQ(Encode(dtype, std::nextafter(middle, 0.0F)), bits);
      ASSERT_EQ(Encode(dtype, middle), bits + bits % 2);
      ASSERT_EQ(Encode(dtype, std::nextafter(middle, INFINITY)), bits + 1);
    }
    EXPECT_EQ(Decode(dtype, format.infinity), INFINITY);
    EXPECT_EQ(Encode(dtype, INFINITY), format.infinity);
    EXPECT_TRUE(std::isnan(Decode(dtype, Encode(dtype, NAN))));
  }
}

TEST(ThreadPoolTest, RunsEachTaskOnceAlsoAfterItsThreadsSleep) {
  cpu::ThreadPool pool(8);
  for (int loop = 0; loop < 3000; ++loop) {
    if (loop % 500 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::vector<int> runs(loop % 23);
    pool.Run(runs.size(), [&](int task, int) { ++runs[task]; });
    ASSERT_EQ(runs, std::vector(runs.size(), 1));
  }
}

TEST(ThreadPoolTest, TasksThatOverlapHaveDistinctThreads) {
  cpu::ThreadPool pool(3);
  std::atomic<int> arrived = 0;
  std::vector<int> threads(3);
  pool.Run(3, [&](int task, int thread) {
    threads[task] = thread;
    for (++arrived; arrived < 3;) std::this_thread::yield();
  });
  EXPECT_EQ(std::set(threads.begin(), threads.end()), (std::set{0, 1, 2}));
}

TEST(CpuBackendTest, RefusesAnInstructionSetThatItCannotRun) {
  EXPECT_THAT(NewCpuBackend({.isa = "vax"}), test::FailsWith("cannot run --cpu-isa vax"));
}

}  // namespace
}  // namespace sluice
