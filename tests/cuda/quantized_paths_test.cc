// The paths that the CUDA back end chooses among for a product with quantized weights.

#include <array>
#include <cmath>
#include <functional>
#include <string>

#include "tests/cuda/gpus.h"
#include "tests/kernels/product_harness.h"

namespace sluice::test {
namespace {

using Fp8 = Arithmetic::Fp8;

constexpr float kLimit = kLargestFp8 / 256;

class QuantizedPathTest : public GpuTest {
 protected:
  static Arithmetic ArithmeticWith(Fp8 fp8) {
    const DType dtype = GetParam().options.dtype;
    return {dtype, (dtype == DType::kFloat32 ? 1 : 3) * kRoundoff, 4 * kRoundoff, fp8};
  }

  static bool UsesBlas() { return !GetParam().options.deterministic; }
  static bool Narrow() { return GetParam().options.dtype != DType::kFloat32; }

  // The weights have 2 and 3 times `unit` outputs.
  void ExpectFp8Products(const Device& device, Fp8 fp8, int rows, int cols, int unit = 16) {
    const Quantization capped = {Encoding::kFp8, true, kLimit};
    const ProductHarness products(device, ArithmeticWith(fp8),
                                  {RandomMatrix(random_, capped, 2 * unit, cols),
                                   RandomMatrix(random_, capped, 2 * unit, cols),
                                   RandomMatrix(random_, {Encoding::kFp8, true}, 3 * unit, cols)},
                                  0b010);
    const Floats x = InputsBetweenFp8Values(random_, rows, cols);
    EXPECT_TRUE(products.CheckLinear(x, Precision::kFull, {0, 1, 2}));
    EXPECT_TRUE(products.CheckLinear(x, Precision::kActivation, {2, 1}));
    EXPECT_TRUE(products.CheckGated(x));
  }

  RandomFloats random_;
};

TEST_P(QuantizedPathTest, Fp8RoundsItsInputsJustWhereTheCardHasTheKernels) {
  // Only 9.0 has scales for rows and columns.
  for (const int emulated_capability : {86, 89, 90, 100}) {
    if (emulated_capability != 90 && !(emulated() && UsesBlas() && Narrow())) continue;
    GpuCase gpu = GetParam();
    gpu.capability = std::to_string(emulated_capability);
    const int capability = gpu.Library().value()->ListGpus().value().front().capability;
    const Device device(gpu.NewBackend().value());
    for (const auto& [rows, cols] : {std::pair{8, 64}, {9, 16}, {21, 75}, {70, 144}, {10, 2100}}) {
      SCOPED_TRACE(::testing::Message() << "capability " << capability);
      const bool rounds = capability >= 89 && UsesBlas() && Narrow() && rows > 8;
      ExpectFp8Products(device, rounds ? Fp8::kAlways : Fp8::kNever, rows, cols);
    }
    // A real cuBLASLt may want outputs in multiples of 16.
    ExpectFp8Products(device, Fp8::kPerhaps, 21, 75, 8);
  }
}

TEST_P(QuantizedPathTest, Fp8LeavesItsInputsAloneUnlessAsked) {
  const Device device = NewDevice();
  const ProductHarness products(device, ArithmeticWith(Fp8::kNever),
                                {RandomMatrix(random_, {Encoding::kFp8}, 32, 64)});
  EXPECT_TRUE(products.CheckLinear(InputsBetweenFp8Values(random_, 16, 64)));
}

// A norm or a gate also leaves its output as FP8, for a product that follows at once.
TEST_P(QuantizedPathTest, Fp8InputsAreTheSameWhicheverKernelRoundsThem) {
  constexpr int kRows = 40;
  const Device device = NewDevice();
  for (const int cols : {75, emulated() ? 160 : 8200}) {
    const auto load = [&](int outputs, int inputs, float limit) {
      const EncodedMatrix matrix =
          RandomMatrix(random_, {Encoding::kFp8, true, limit}, outputs, inputs);
      return device->LoadWeight(matrix.Source()).value();
    };
    const auto capped = load(16, cols, kLimit);
    const auto uncapped = load(16, cols, INFINITY);
    const auto gate = load(cols, 32, INFINITY);
    device.Reserve({.rows = kRows, .widest_input = cols, .widest_gate = cols});
    const auto residual = device.Upload(random_.Uniform(kRows * cols), cols, Precision::kFull);
    const auto gain = device.UploadVector(random_.Uniform(cols, 3));
    const auto narrow = device.Upload(random_.Uniform(kRows * 32), 32);
    const auto x = device.Blank(kRows, cols);
    const auto times = [&](const Weight& weight, const Tensor& input) {
      const auto out = device.Blank(kRows, 16);
      device->Linear(kRows, input, std::array{Projection{&weight}}, *out);
      return device.Download(*out);
    };
    const std::array<std::function<void()>, 2> producers = {
        [&] { device->AddNorm(kRows, nullptr, *residual, {gain.get(), 1e-5F}, *x); },
        [&] { device->GatedLinear(kRows, *narrow, {gate.get()}, {gate.get()}, *x); }};
    const auto out = device.Blank(kRows, 16);
    for (const auto& produce : producers) {
      for (const Weight* weight : {uncapped.get(), capped.get()}) {
        for (const bool changed : {false, true}) {
          produce();
          if (changed) device->Gelu(kRows, GeluForm::kErf, *x);
          device->Linear(kRows, *x, std::array{Projection{weight}}, *out);
          const Floats at_once = device.Download(*out);
          EXPECT_TRUE(SameBits(at_once, times(*weight, *x))) << cols << " columns";
        }
      }
    }
  }
}

TEST_P(QuantizedPathTest, AMatrixIsExpandedInSeveralSlabs) {
  if (!emulated()) GTEST_SKIP() << "a real card's slab takes too long to check";
  if (Narrow() && !UsesBlas()) GTEST_SKIP() << "this mode expands nothing";
  const EmulatorSetting slabs_of_one_mib("SLUICE_EMULATED_MEMORY_MIB", "256");
  const Device device = NewDevice();
  const int cols = Narrow() ? 2048 : 1024;  // 256 outputs to a slab.
  for (const Encoding encoding : {Encoding::kQ5K, Encoding::kFp8Blocks}) {
    const ProductHarness products(device, ArithmeticWith(Fp8::kNever),
                                  {RandomMatrix(random_, {encoding}, 8, cols),
                                   RandomMatrix(random_, {encoding}, 256 + 19, cols)},
                                  0b10);
    EXPECT_TRUE(products.CheckLinear(ExactInputs(random_, encoding, Narrow() ? 65 : 2, cols),
                                     Precision::kActivation, {0, 1}));
  }
}

TEST_P(QuantizedPathTest, ProductsAreRightWithoutCublas) {
  if (!emulated()) GTEST_SKIP() << "only the emulator takes faults";
  for (const char* name : {"cublas-no-algorithm", "cublas-declines"}) {
    SCOPED_TRACE(name);
    const EmulatorSetting fault("SLUICE_EMULATED_FAULT", name);
    const Device device = NewDevice();
    ExpectFp8Products(device, Fp8::kNever, 9, 48);
    const ProductHarness products(device, ArithmeticWith(Fp8::kNever),
                                  {RandomMatrix(random_, {Encoding::kQ4_1}, 24, 64)}, 1);
    EXPECT_TRUE(products.CheckLinear(ExactInputs(random_, Encoding::kQ4_1, 65, 64)));
  }
}

SLUICE_INSTANTIATE_ON_GPUS(QuantizedPathTest, GpuCases);

}  // namespace
}  // namespace sluice::test
