// The encodings against the libraries that define them: see tools/fixtures/make_encodings.py.

#include "kernels/encoding.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstring>
#include <string>

#include "kernels/devices.h"
#include "tests/kernels/device.h"
#include "tests/kernels/encoded_matrix.h"
#include "tests/support/test_files.h"

namespace sluice::test {
namespace {

using Bytes = std::vector<uint8_t>;

Json Fixture(const std::string& name) { return LoadJson(FixturePath("encodings/" + name)); }

template <typename T>
std::vector<T> ArrayOf(const Json& digits) {
  const auto text = digits.get<std::string>();
  Bytes bytes(text.size() / 2);
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = std::stoi(text.substr(2 * i, 2), nullptr, 16);
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

TEST(EncodingTest, EachGgufTypeDecodesExactlyAsTheGgufPackageDoes) {
  std::vector<Encoding> untested(QuantizedEncodings().begin(), QuantizedEncodings().end());
  for (const Json& sample : Fixture("gguf.json")) {
    const Encoding encoding = EncodingNamed(sample["encoding"].get<std::string>()).value();
    const Bytes row = ArrayOf<uint8_t>(sample["row"]);
    const Floats expected = ArrayOf<float>(sample["values"]);
    ASSERT_EQ(RowBytes(encoding, {}, expected.size()), row.size()) << NameOf(encoding);
    Floats values(expected.size());
    DecodeRow(encoding, {}, row.data(), values.size(), values.data());
    EXPECT_TRUE(SameBits(values, expected)) << NameOf(encoding);
    std::erase(untested, encoding);
  }
  EXPECT_EQ(untested, (std::vector{Encoding::kFp8, Encoding::kFp8Blocks, Encoding::kInt8}));
}

TEST(EncodingTest, QuantizeRowGivesTheBytesOfEachFormatsOwnLibrary) {
  const Json fixture = Fixture("quantized.json");
  const int cols = fixture["cols"];
  const Floats values = ArrayOf<float>(fixture["values"]);
  for (const Encoding encoding :
       {Encoding::kQ8_0, Encoding::kFp8, Encoding::kFp8Blocks, Encoding::kInt8}) {
    const Bytes expected = ArrayOf<uint8_t>(fixture["rows"].at(std::string(NameOf(encoding))));
    Bytes row(RowBytes(encoding, {}, cols));
    ASSERT_EQ(expected.size(), values.size() / cols * row.size()) << NameOf(encoding);
    for (size_t r = 0; r < values.size() / cols; ++r) {
      QuantizeRow(encoding, &values[r * cols], cols, row.data());
      const uint8_t* start = &expected[r * row.size()];
      EXPECT_EQ(row, Bytes(start, start + row.size())) << NameOf(encoding) << ", row " << r;
    }
  }
}

TEST(EncodingTest, ByteEncodingsDecodeRowsWorkedByHand) {
  const auto decode = [](Encoding encoding, Bytes row, const Floats& scales) {
    Floats values(row.size());
    row.resize(RowBytes(encoding, {}, values.size()));
    std::memcpy(&row[values.size()], scales.data(), scales.size() * sizeof(float));
    DecodeRow(encoding, {}, row.data(), values.size(), values.data());
    return values;
  };
  EXPECT_EQ(decode(Encoding::kInt8, {127, 0x81, 3}, {254}), (Floats{254, -254, 6}));
  EXPECT_EQ(decode(Encoding::kFp8, {0x7e, 0xb8, 0x01}, {512}), (Floats{448 * 512, -512, 1}));
  Floats blocks(128, 3);
  blocks.resize(131, 5);
  EXPECT_EQ(decode(Encoding::kFp8Blocks, Bytes(131, 0x38), {3, 5}), blocks);
}

TEST(EncodingTest, NamesAreReadInAnyCase) {
  for (const Encoding encoding : QuantizedEncodings()) {
    EXPECT_EQ(EncodingNamed(NameOf(encoding)), encoding);
  }
  EXPECT_EQ(EncodingNamed("q6_k"), Encoding::kQ6K);
  EXPECT_EQ(EncodingNamed("FP8"), Encoding::kFp8);
  EXPECT_EQ(EncodingNamed("Q4_K_M"), std::nullopt);
}

TEST(Float8Test, EveryCodeDecodesAsInTorch) {
  const Floats expected = ArrayOf<float>(Fixture("e4m3.json")["decoded"]);
  for (int code = 0; code < 256; ++code) {
    const uint8_t byte = code;
    Floats value(1);
    DecodeFloats(DType::kFloat8, &byte, 1, value.data());
    if (std::isnan(expected.at(code))) {
      EXPECT_TRUE(std::isnan(value[0])) << code;
    } else {
      EXPECT_TRUE(SameBits(value, {expected[code]})) << code;
    }
  }
}

TEST(Float8Test, EveryBoundaryRoundsAsInTorch) {
  const Json fixture = Fixture("e4m3.json");
  const Floats values = ArrayOf<float>(fixture["values"]);
  Bytes codes(values.size());
  EncodeFloats(DType::kFloat8, values.data(), values.size(), codes.data());
  EXPECT_EQ(codes, ArrayOf<uint8_t>(fixture["codes"]));
}

TEST(Float8Test, SaturatesAndKeepsNan) {
  EXPECT_EQ(Rounded({465, 480, 3e38F, INFINITY, -465, -INFINITY}, DType::kFloat8),
            (Floats{448, 448, 448, 448, -448, -448}));
  EXPECT_TRUE(std::isnan(Rounded({NAN}, DType::kFloat8)[0]));
}

TEST(QuantizeTest, AWeightThatIsNotFiniteStaysSo) {
  constexpr int kCols = 32;
  for (const Encoding encoding : {Encoding::kQ8_0, Encoding::kInt8, Encoding::kFp8}) {
    for (const float broken : {NAN, INFINITY, -INFINITY}) {
      Floats values(kCols, 0.5F);
      values[7] = broken;
      Bytes row(RowBytes(encoding, {}, kCols));
      QuantizeRow(encoding, values.data(), kCols, row.data());
      DecodeRow(encoding, {}, row.data(), kCols, values.data());
      EXPECT_FALSE(std::isfinite(values[7])) << NameOf(encoding) << " of " << broken;
    }
  }
}

TEST(ReferenceTest, MultipliesInt8AsBitsandbytesDoesRowByRow) {
  const Json fixture = Fixture("int8_products.json");
  const int cols = fixture["cols"];
  const Floats x = ArrayOf<float>(fixture["x"]);
  EncodedMatrix matrix = {.cols = cols, .bytes = ArrayOf<uint8_t>(fixture["weights"])};
  matrix.rows = matrix.bytes.size() / RowBytes(Encoding::kInt8, {}, cols);
  const Device reference(NewReferenceBackend());
  const auto input = reference.Upload(x, cols);
  ASSERT_EQ(fixture["products"].size(), 3);
  for (const Json& product : fixture["products"]) {
    matrix.quantization = {.encoding = Encoding::kInt8, .outlier_threshold = product["threshold"]};
    const auto weight = reference->LoadWeight(matrix.Source()).value();
    const auto out = reference.Blank(input->rows, matrix.rows);
    reference->Linear(input->rows, *input, std::array{Projection{weight.get()}}, *out);
    const Floats expected = ArrayOf<float>(product["out"]);
    const float threshold = matrix.quantization.outlier_threshold;
    const auto bound = [&](size_t i) {
      double terms = 0;  // The weights are below 1/2.
      double outliers = 0;
      for (const float value : Rounded(Rows(x, cols, i / matrix.rows, 1), DType::kFloat16)) {
        terms += std::abs(value) / 2;
        if (threshold > 0 && std::abs(value) >= threshold) outliers += std::abs(value) / 2;
      }
      // On a CPU bitsandbytes scales the integer sum by 6.200124e-5, which is not quite 1 / 127^2.
      constexpr double kConstantError = 6.200124e-5 * 127 * 127 - 1;
      return 16 * kRoundoff * terms + kConstantError * (std::abs(expected[i]) + outliers);
    };
    EXPECT_TRUE(Within(reference.Download(*out), expected, bound))
        << "threshold " << product["threshold"];
  }
}

}  // namespace
}  // namespace sluice::test
