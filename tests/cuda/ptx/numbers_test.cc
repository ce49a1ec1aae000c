#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/cuda/device/float8.h"
#include "kernels/dtype.h"
#include "tests/cuda/ptx/probe_fixture.h"

namespace sluice::test {
namespace {

constexpr std::pair<Probe, DType> kPackings[] = {{Probe::kPackHalves, DType::kFloat16},
                                                 {Probe::kPackBFloat16s, DType::kBFloat16}};

uint32_t BitsOf(float value) { return std::bit_cast<uint32_t>(value); }

float Widened(DType dtype, uint16_t bits) {
  float value = 0;
  DecodeFloats(dtype, &bits, 1, &value);
  return value;
}

// Each finite value of the type, the tie with the next, and the floats on both sides of that tie.
Words RoundingCases(DType dtype) {
  Words cases;
  for (uint32_t bits = 0; bits < 1 << 16; ++bits) {
    const double value = Widened(dtype, bits);
    if (!std::isfinite(value)) continue;
    const double next = Widened(dtype, bits + 1);
    const double step = std::isfinite(next) ? next - value : value - Widened(dtype, bits - 1);
    const uint32_t tie = BitsOf(value + step / 2);
    cases.insert(cases.end(), {BitsOf(value), tie - 1, tie, tie + 1});
  }
  cases.insert(cases.end(), kLanes, BitsOf(INFINITY));
  cases.insert(cases.end(), kLanes, BitsOf(-std::numeric_limits<float>::max()));
  return cases;
}

TEST_P(PtxTest, PackPairRoundsToNearestEven) {
  for (const auto& [probe, dtype] : kPackings) {
    const Words in = RoundingCases(dtype);
    Words expected(in.size() / 2);
    EncodeFloats(dtype, reinterpret_cast<const float*>(in.data()), in.size(), expected.data());
    EXPECT_EQ(RunExactly(probe, in, 2, 1), expected) << NameOf(dtype);
  }
}

TEST_P(PtxTest, PackPairKeepsNaN) {
  for (const auto& [probe, dtype] : kPackings) {
    // Dropping its low bits would make this one infinite.
    const uint32_t pair = RunOn(GetParam(), probe, Words(2 * kLanes, 0x7f800001), 2, 1)[0];
    EXPECT_TRUE(std::isnan(Widened(dtype, pair)) && std::isnan(Widened(dtype, pair >> 16)));
  }
}

TEST_P(PtxTest, ToFloatIsExact) {
  Words in;
  Words expected;
  for (uint32_t bits = 0; bits < 1 << 16; ++bits) {
    in.push_back(std::isnan(Widened(DType::kFloat16, bits)) ? 0 : bits);
    expected.push_back(BitsOf(Widened(DType::kFloat16, in.back())));
  }
  EXPECT_EQ(RunExactly(Probe::kWidenHalf, in, 1, 1), expected);
}

// With either sign: each finite E4M3 value, ties and their neighbours, and what lies beyond.
Words Float8RoundingCases() {
  Words cases;
  for (const uint32_t sign : {0U, 1U << 31}) {
    for (uint16_t code = 0; code < 0x7e; ++code) {
      const float value = Widened(DType::kFloat8, code);
      const uint32_t tie = BitsOf((value + Widened(DType::kFloat8, code + 1)) / 2);
      for (const uint32_t bits : {BitsOf(value), tie - 1, tie, tie + 1})
        cases.push_back(bits | sign);
    }
    for (const float value : {448.0F, 449.0F, 464.0F, 465.0F, 480.0F, 1e9F, INFINITY, 1e-30F}) {
      cases.push_back(BitsOf(value) | sign);
    }
  }
  return cases;
}

// Also checks the plain arithmetic that stands for the instruction on older GPUs.
TEST_P(PtxTest, PackPairRoundsToFloat8AndSaturates) {
  const Words in = Float8RoundingCases();
  std::vector<uint8_t> codes(in.size());
  EncodeFloats(DType::kFloat8, reinterpret_cast<const float*>(in.data()), in.size(), codes.data());
  Words expected(in.size() / 2);
  for (size_t i = 0; i < in.size(); ++i) {
    expected[i / 2] |= codes[i] << i % 2 * 8;
    EXPECT_EQ(cuda::RoundToFloat8(std::bit_cast<float>(in[i])).bits, codes[i]) << i;
  }
  EXPECT_EQ(RunExactly(Probe::kPackFloat8s, in, 2, 1), expected);
  EXPECT_EQ(RunOn(GetParam(), Probe::kPackFloat8s, Words(2 * kLanes, BitsOf(NAN)), 2, 1)[0],
            0x7f7f);
  EXPECT_EQ(cuda::RoundToFloat8(NAN).bits, 0x7f);
}

TEST_P(PtxTest, WidenFloat8PairIsExact) {
  const auto finite = [](uint32_t code) { return code % 0x80 == 0x7f ? 0 : code; };
  Words in;
  Words expected;
  for (uint32_t code = 0; code < 0x100; ++code) {
    in.push_back(finite(code) | finite(0xff - code) << 8);
    const float values[] = {Widened(DType::kFloat8, finite(code)),
                            Widened(DType::kFloat8, finite(0xff - code))};
    EncodeFloats(DType::kFloat16, values, 2, &expected.emplace_back());
    const uint32_t small = cuda::Float8PairOver256(in.back());
    EXPECT_EQ(256 * Widened(DType::kFloat16, small), values[0]);
    EXPECT_EQ(256 * Widened(DType::kFloat16, small >> 16), values[1]);
  }
  EXPECT_EQ(RunExactly(Probe::kWidenFloat8s, in, 1, 1), expected);
}

TEST_P(PtxTest, Exp2IsWithinTwoUnitsInTheLastPlace) {
  Words in;
  for (const float range : {1.0F, 20.0F, 125.0F}) {
    std::uniform_real_distribution<float> exponent(-range, range);
    for (int i = 0; i < 128 * kLanes; ++i) in.push_back(BitsOf(exponent(random)));
  }
  const Words out = RunOn(GetParam(), Probe::kExp2, in, 1, 1);
  for (size_t i = 0; i < in.size(); ++i) {
    // The manual measures from the correctly rounded result.
    const auto x = std::bit_cast<float>(in[i]);
    ASSERT_NEAR(out[i], BitsOf(std::exp2(double{x})), 2) << "at " << x;
  }
}

TEST_P(PtxTest, Exp2IsExactWhereSoftmaxNeedsIt) {
  constexpr std::pair<float, float> kCases[] = {
      {0, 1}, {-0.0F, 1}, {-INFINITY, 0}, {-1e30F, 0}, {-127, 0}};
  for (const auto& [x, power] : kCases) {
    EXPECT_EQ(RunExactly(Probe::kExp2, Words(kLanes, BitsOf(x)), 1, 1)[0], BitsOf(power)) << x;
  }
}

}  // namespace
}  // namespace sluice::test
