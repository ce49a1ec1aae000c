#include "tests/kernels/transcript.h"

#include <array>

#include "engine/base/status.h"
#include "tests/kernels/attention_harness.h"
#include "tests/kernels/encoded_matrix.h"

namespace sluice::test {
namespace {

using Results = std::map<std::string, Floats>;

// Each size of tile alone and after others, and several passes of tiles.
constexpr std::array kRows = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 25, 101};
// More panels than streams at any width, and an odd one.
constexpr int kOutputs = 5 * 32 + 7;

void AddProducts(const Device& device, RandomFloats& random, const Weight& weight,
                 std::string_view name, Results& results) {
  device.Reserve({.rows = kRows.back(), .widest_input = weight.cols});
  for (const int rows : kRows) {
    const auto x = device.Upload(random.Uniform(rows * weight.cols, 6.1F), weight.cols);
    const auto out = device.Blank(rows, weight.rows);
    device->Linear(rows, *x, std::array{Projection{&weight}}, *out);
    results[Message(name, ", ", rows, " rows")] = device.Download(*out);
  }
  const auto x = device.Upload(random.Uniform(weight.cols), weight.cols);
  const auto out = device.Blank(1, weight.rows);
  device->GatedLinear(1, *x, {&weight}, {&weight}, *out);
  results[Message(name, ", gated")] = device.Download(*out);
}

void AddAttention(const Device& device, RandomFloats& random, Results& results) {
  for (const DType cache : {DType::kFloat32, DType::kFloat16, DType::kFloat8}) {
    for (const Heads& heads : {Heads{4, 1, 64}, Heads{2, 2, 40}}) {
      for (const int chunk : {1, 101}) {
        const int length = chunk == 1 ? 20 : 300;
        AttentionHarness attention(device, heads, cache, kNoRotation,
                                   {random.Uniform(length * heads.width())});
        results[Message("attention, ", NameOf(cache), ", ", heads.dim, " wide, by ", chunk)] =
            attention.Run(chunk).front();
      }
    }
  }
}

void AddRowwise(const Device& device, RandomFloats& random, Results& results) {
  constexpr int kCols = 203;
  const auto gain = device.UploadVector(random.Uniform(kCols));
  const auto x = device.Upload(random.Uniform(kCols, 9), kCols, Precision::kFull);
  for (const bool centered : {false, true}) {
    const auto out = device.Blank(1, kCols);
    device->AddNorm(1, nullptr, *x, {gain.get(), 1e-5F, nullptr, centered}, *out);
    device->Gelu(1, centered ? GeluForm::kErf : GeluForm::kTanh, *out);
    results[centered ? "LayerNorm and GELU" : "RMSNorm and tanh GELU"] = device.Download(*out);
  }
}

}  // namespace

Results Transcript(const Device& device) {
  Results results;
  RandomFloats random;
  for (const Encoding encoding : QuantizedEncodings()) {
    const EncodedMatrix matrix =
        RandomMatrix(random, {encoding}, kOutputs, WholeBlocks(encoding, 301));
    AddProducts(device, random, *device->LoadWeight(matrix.Source()).value(), NameOf(encoding),
                results);
  }
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    const auto weight = device.UploadWeight(random.Uniform(kOutputs * 301), 301, dtype);
    AddProducts(device, random, *weight, NameOf(dtype), results);
  }
  AddAttention(device, random, results);
  AddRowwise(device, random, results);
  return results;
}

}  // namespace sluice::test
