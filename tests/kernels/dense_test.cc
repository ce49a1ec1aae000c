// Conformance of Embed, AddNorm, Linear, GatedLinear and GatherRows.

#include <array>
#include <cmath>

#include "tests/kernels/backend_fixture.h"

namespace sluice::test {
namespace {

constexpr std::array kTypes = {DType::kBFloat16, DType::kFloat16, DType::kFloat32};

struct Shape {
  int rows, outputs, inputs;
};

// Each side of every tile, panel, depth block and token block.
constexpr std::array<Shape, 14> kShapes = {{{1, 1, 1},
                                            {1, 33, 7},
                                            {1, 600, 300},
                                            {2, 31, 257},
                                            {3, 64, 64},
                                            {4, 97, 19},
                                            {5, 16, 513},
                                            {6, 65, 256},
                                            {7, 130, 255},
                                            {11, 9, 600},
                                            {12, 40, 33},
                                            {13, 200, 260},
                                            {40, 17, 1000},
                                            {277, 35, 20}}};

Floats Magnitudes(Floats values) {
  for (float& value : values) value = std::abs(value);
  return values;
}

Floats Multiply(const Device& device, const Floats& x, const Floats& weights, int inputs,
                DType dtype, const Floats& bias = {}) {
  const auto input = device.Upload(x, inputs);
  const auto weight = device.UploadWeight(weights, inputs, dtype);
  const auto bias_tensor = bias.empty() ? nullptr : device.Upload(bias, weight->rows);
  const auto out = device.Blank(input->rows, weight->rows);
  device->Linear(input->rows, *input, std::array{Projection{weight.get(), bias_tensor.get()}},
                 *out);
  return device.Download(*out);
}

TEST_P(Conformance, LinearGivesAProductWorkedByHand) {
  for (const DType dtype : kTypes) {
    EXPECT_EQ(Multiply(device_, {1, 2, 3, -1, 0, 0.5}, {1, 0, -1, 2, 4, 8}, 3, dtype, {10, 20}),
              (Floats{8, 54, 8.5, 22}));
  }
}

TEST_P(Conformance, LinearIsWithinTheBoundOfAFloatSum) {
  for (const DType dtype : kTypes) {
    for (const Shape& shape : kShapes) {
      const Floats x = Random(shape.rows * shape.inputs);
      const Floats weights = Random(shape.outputs * shape.inputs);
      const Floats bias = Random(shape.outputs);
      // A sum of n products in any order errs by at most (n + 1) u times the sum of magnitudes.
      // The bias and the oracle's own rounding add one u each.
      const Floats magnitude = Multiply(oracle_, Magnitudes(x), Magnitudes(weights), shape.inputs,
                                        dtype, Magnitudes(bias));
      EXPECT_TRUE(Within(Multiply(device_, x, weights, shape.inputs, dtype, bias),
                         Multiply(oracle_, x, weights, shape.inputs, dtype, bias),
                         [&](size_t i) { return (shape.inputs + 3) * kRoundoff * magnitude[i]; }))
          << NameOf(dtype) << " " << shape.rows << "x" << shape.outputs << "x" << shape.inputs;
    }
  }
}

TEST_P(Conformance, LinearGivesARowTheSameBitsInAnyBatch) {
  constexpr int kRows = 300;
  constexpr int kInputs = 530;
  constexpr int kOutputs = 70;
  const Floats x = Random(kRows * kInputs);
  const Floats weights = Random(kOutputs * kInputs);
  for (const DType dtype : kTypes) {
    const Floats all = Multiply(device_, x, weights, kInputs, dtype);
    for (int count = 1; count <= 26; ++count) {
      const int first = 10 * count;
      EXPECT_TRUE(
          SameBits(Multiply(device_, Rows(x, kInputs, first, count), weights, kInputs, dtype),
                   Rows(all, kOutputs, first, count)))
          << NameOf(dtype) << ", " << count << " rows";
    }
  }
}

TEST_P(Conformance, LinearLaysProjectionsOfMixedTypesSideBySide) {
  constexpr int kInputs = 45;
  const Floats x = Random(kInputs * 9);
  std::vector<std::unique_ptr<Weight>> owned;
  std::vector<Projection> projections;
  std::vector<Floats> parts;
  for (const DType dtype : kTypes) {
    const Floats weights = Random(kInputs * (77 - 30 * static_cast<int>(parts.size())));
    projections.push_back(
        {owned.emplace_back(device_.UploadWeight(weights, kInputs, dtype)).get()});
    parts.push_back(Multiply(device_, x, weights, kInputs, dtype));
  }
  Floats expected;
  for (int row = 0; row < 9; ++row) {
    for (const Floats& part : parts) {
      for (const float value : Rows(part, part.size() / 9, row, 1)) expected.push_back(value);
    }
  }
  const auto out = device_.Blank(9, 77 + 47 + 17);
  device_->Linear(9, *device_.Upload(x, kInputs), projections, *out);
  EXPECT_TRUE(SameBits(device_.Download(*out), expected));
}

TEST_P(Conformance, GatedLinearIsSiluOfOneProductTimesAnother) {
  for (const Shape& shape : kShapes) {
    const Floats x = Random(shape.rows * shape.inputs, 20);  // Reaches both tails of the sigmoid.
    const Floats gate = Random(shape.outputs * shape.inputs);
    const Floats up = Random(shape.outputs * shape.inputs);
    const Floats bias = Random(shape.outputs);
    const Floats gates = Multiply(device_, x, gate, shape.inputs, DType::kBFloat16, bias);
    const Floats ups = Multiply(device_, x, up, shape.inputs, DType::kFloat16);
    Floats expected(gates.size());
    for (size_t i = 0; i < gates.size(); ++i) {
      expected[i] = gates[i] / (1 + std::exp(-double{gates[i]})) * ups[i];
    }
    const auto gate_weight = device_.UploadWeight(gate, shape.inputs, DType::kBFloat16);
    const auto up_weight = device_.UploadWeight(up, shape.inputs, DType::kFloat16);
    const auto bias_tensor = device_.Upload(bias, shape.outputs);
    const auto out = device_.Blank(shape.rows, shape.outputs);
    device_->GatedLinear(shape.rows, *device_.Upload(x, shape.inputs),
                         {gate_weight.get(), bias_tensor.get()}, {up_weight.get()}, *out);
    // Eight roundings, and one of the gate, which the exponential magnifies by |gate|.
    EXPECT_TRUE(Within(device_.Download(*out), expected,
                       [&](size_t i) {
                         return (8 + std::abs(gates[i])) * kRoundoff * std::abs(expected[i]) +
                                1e-30;
                       }))
        << shape.rows << "x" << shape.outputs << "x" << shape.inputs;
  }
}

TEST_P(Conformance, AddNormMatchesTheOracle) {
  constexpr int kRows = 19;
  for (const int cols : {1, 7, 16, 33, 576}) {
    for (const bool with_delta : {false, true}) {
      const Floats residual = Random(kRows * cols, 3);
      const Floats delta = Random(kRows * cols);
      const Floats gain = Random(cols);
      const auto run = [&](const Device& device) {
        const auto sum = device.Upload(residual, cols);
        const auto out = device.Blank(kRows, cols);
        device->AddNorm(kRows, with_delta ? device.Upload(delta, cols).get() : nullptr, *sum,
                        *device.Upload(gain, cols), 0.01F, *out);
        return std::pair(device.Download(*sum), device.Download(*out));
      };
      const auto actual = run(device_);
      const auto expected = run(oracle_);
      EXPECT_TRUE(SameBits(actual.first, expected.first));
      // The root halves the sum's error; seven more roundings follow.
      EXPECT_TRUE(Within(actual.second, expected.second, [&](size_t i) {
        return (cols / 2.0 + 7) * kRoundoff * std::abs(expected.second[i]);
      })) << cols;
    }
  }
}

TEST_P(Conformance, EmbedCopiesRowsExactly) {
  constexpr int kCols = 300;
  Floats table(71 * kCols);
  for (size_t i = 0; i < table.size(); ++i) table[i] = static_cast<float>(i * 7 % 251) - 100;
  const Batch batch = {.tokens = {70, 0, 15, 16, 31, 32, 33, 8, 8, 69}};
  Floats expected;
  for (const TokenId id : batch.tokens) {
    for (const float value : Rows(table, kCols, id, 1)) expected.push_back(value);
  }
  for (const DType dtype : kTypes) {
    const auto out = device_.Blank(batch.tokens.size(), kCols);
    device_->SetBatch(batch);
    device_->Embed(*device_.UploadWeight(table, kCols, dtype), *out);
    EXPECT_EQ(device_.Download(*out), expected) << NameOf(dtype);
  }
}

TEST_P(Conformance, GatherRowsPicksRows) {
  const auto out = device_.Blank(3, 2);
  device_->GatherRows(*device_.Upload({0, 1, 2, 3, 4, 5, 6, 7}, 2), std::array{3, 0, 3}, *out);
  EXPECT_EQ(device_.Download(*out), (Floats{6, 7, 0, 1, 6, 7}));
}

TEST_P(Conformance, AFailedReadFailsTheLoad) {
  const auto read = [](int first_row, int count, void*) {
    return first_row + count > 90 ? absl::DataLossError("cut") : absl::OkStatus();
  };
  EXPECT_EQ(device_->LoadWeight({100, 8, DType::kFloat16, read}).status(),
            absl::DataLossError("cut"));
}

}  // namespace
}  // namespace sluice::test
