// AVX-512 with VNNI and NEON with dot products, emulated by SIMDe, against AVX2 on the hardware.
// The conformance suite holds that to the reference.

#include <algorithm>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/devices.h"
#include "tests/kernels/transcript.h"

namespace sluice::cpu {

extern const KernelTable kEmulatedAvx512Kernels;
extern const KernelTable kEmulatedNeonKernels;
extern const IntegerKernelTable kEmulatedVnniIntegerKernels;
extern const IntegerKernelTable kEmulatedNeonDotIntegerKernels;

}  // namespace sluice::cpu

namespace sluice::test {
namespace {

void ExpectTheBitsOfAvx2(const cpu::KernelTable& kernels,
                         const cpu::IntegerKernelTable& integer_kernels) {
  if (std::ranges::count(SupportedCpuIsas(), "avx2") == 0) {
    GTEST_SKIP() << "this processor lacks AVX2";
  }
  const auto expected = Transcript(Device(NewCpuBackend({1, "avx2"}).value()));
  const auto actual = Transcript(Device(cpu::NewBackend(kernels, integer_kernels, 1)));
  ASSERT_FALSE(expected.empty());
  for (const auto& [name, values] : expected) {
    EXPECT_TRUE(SameBits(actual.at(name), values)) << name;
  }
}

TEST(EmulatedIsaTest, Avx512WithVnniGivesTheBitsOfAvx2) {
  ExpectTheBitsOfAvx2(cpu::kEmulatedAvx512Kernels, cpu::kEmulatedVnniIntegerKernels);
}

TEST(EmulatedIsaTest, Avx512WithoutVnniGivesTheBitsOfAvx2) {
  ExpectTheBitsOfAvx2(cpu::kEmulatedAvx512Kernels, cpu::kAvx2IntegerKernels);
}

TEST(EmulatedIsaTest, NeonWithDotProductsGivesTheBitsOfAvx2) {
  ExpectTheBitsOfAvx2(cpu::kEmulatedNeonKernels, cpu::kEmulatedNeonDotIntegerKernels);
}

}  // namespace
}  // namespace sluice::test
