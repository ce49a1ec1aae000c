// Shows that the emulator catches mistakes in the real kernels.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <random>
#include <span>

#include "kernels/cuda/device/attention.h"
#include "kernels/cuda/device/gemm.h"
#include "kernels/cuda/device/rowwise.h"
#include "tests/cuda/emulator/test_gpu.h"
#include "tests/cuda/mutants/mutation.h"

namespace sluice::test {
namespace {

constexpr DType kType = DType::kFloat16;
constexpr std::string_view kWrongResult = "a wrong result";

// One run of a kernel.
class Trial {
 public:
  emulator::TestGpu gpu;
  cuda::Stream stream{0};

  // Multiples of 1/8 in [-1, 1], whose products and their sums are exact.
  std::vector<float> Draw(size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = (static_cast<int>(random_() % 17) - 8) / 8.0F;
    return values;
  }

  cuda::Matrix Upload(const std::vector<float>& values, int cols, DType dtype = kType) {
    std::vector<std::byte> encoded(values.size() * SizeOf(dtype));
    EncodeFloats(dtype, values.data(), values.size(), encoded.data());
    return {gpu.Upload(encoded), dtype, cols};
  }

  // The emulator's complaint, or kWrongResult, or nothing if all is well.
  std::string Judge(const cuda::Matrix& out, const std::vector<double>& expected, double bound) {
    ::testing::internal::CaptureStderr();
    stream.Synchronize();
    const std::string complaint = ::testing::internal::GetCapturedStderr();
    if (!stream.ok()) return stream.failure() + " " + complaint;
    const auto encoded =
        gpu.Download(static_cast<std::byte*>(out.data), expected.size() * SizeOf(out.dtype));
    std::vector<float> actual(expected.size());
    DecodeFloats(out.dtype, encoded.data(), actual.size(), actual.data());
    const auto close = [&](double a, double b) { return std::abs(a - b) <= bound; };
    return std::string(std::ranges::equal(actual, expected, close) ? "" : kWrongResult);
  }

 private:
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): tests must repeat.
};

double Dot(const float* a, const float* b, int count) {
  return std::inner_product(a, a + count, b, 0.0);
}

// Ragged in all three sizes, and deep enough to use each stage twice.
std::string TryGemm() {
  constexpr int kRows = 9;
  constexpr int kOutputs = 21;
  constexpr int kInputs = 1304;
  Trial trial;
  const std::vector<float> x = trial.Draw(kRows * kInputs);
  const std::vector<float> weight = trial.Draw(kOutputs * kInputs);
  // The spare row makes a store in the wrong row a wrong result, and not a fault.
  cuda::Matrix out{.dtype = DType::kFloat32, .cols = kOutputs};
  std::vector<double> expected((kRows + 1) * out.stride());
  out.data = trial.gpu.Upload(std::vector<float>(expected.size()));
  for (int row = 0; row < kRows; ++row) {
    for (int i = 0; i < kOutputs; ++i) {
      expected[row * out.stride() + i] = Dot(&x[row * kInputs], &weight[i * kInputs], kInputs);
    }
  }
  LaunchGemm(trial.stream,
             {.rows = kRows,
              .x = trial.Upload(x, kInputs),
              .out = out,
              .parts = {{.weight = trial.Upload(weight, kInputs).data, .outputs = kOutputs}},
              .part_count = 1});
  return trial.Judge(out, expected, 0);
}

// The last 20 of 150 positions, with one head. One block takes both tiles, of three stages each.
constexpr int kHeadDim = 64;
constexpr int kQueries = 20;
constexpr int kPositions = 150;
constexpr int kFirstPosition = kPositions - kQueries;
constexpr int kBlocks = cuda::CeilDiv(kPositions, kBlockTokens);
constexpr cuda::KvLayer kLayer{
    .dtype = kType, .query_heads = 1, .kv_heads = 1, .head_dim = kHeadDim};

size_t KeyAt(int position) { return kLayer.KeyOffset(position / kBlockTokens, 0, position); }

void Attend(const float* query, const std::vector<float>& cache, int last, std::span<double> out) {
  double total = 0;
  for (int position = 0; position <= last; ++position) {
    const float* key = &cache[KeyAt(position)];
    const double weight = std::exp(Dot(query, key, kHeadDim) / std::sqrt(kHeadDim));
    for (int i = 0; i < kHeadDim; ++i) out[i] += weight * key[kLayer.value_distance() + i];
    total += weight;
  }
  for (double& sum : out) sum /= total;
}

cuda::BatchView TwoTiles(emulator::TestGpu& gpu, bool thin) {
  std::vector<BlockId> table(kBlocks);
  std::iota(table.begin(), table.end(), 0);
  const auto tile = [](int first, int queries) {
    return cuda::AttentionTile{.first_position = kFirstPosition,
                               .first_query = first,
                               .queries = queries,
                               .end = kFirstPosition + first + queries,
                               .partial = -1};
  };
  const int first = thin ? 12 : 18;
  return {.counts = gpu.Upload<cuda::BatchCounts>({{thin ? 0 : 2, thin ? 2 : 0}}),
          .tiles = gpu.Upload<cuda::AttentionTile>({tile(0, first), tile(first, kQueries - first)}),
          .tables = gpu.Upload(table),
          .row_count = kQueries,
          .expected_tiles = thin ? 0 : 1,
          .expected_thin_tiles = thin ? 1 : 0};
}

std::string TryTiles(bool thin) {
  Trial trial;
  const std::vector<float> queries = trial.Draw(kQueries * kHeadDim);
  std::vector<float> cache = trial.Draw(kBlocks * 2 * kBlockTokens * kHeadDim);
  std::fill_n(&cache[KeyAt(kPositions) + kLayer.value_distance()], kHeadDim, NAN);
  std::vector<double> expected(queries.size());
  for (int row = 0; row < kQueries; ++row) {
    Attend(&queries[row * kHeadDim], cache, kFirstPosition + row,
           std::span(expected).subspan(row * kHeadDim, kHeadDim));
  }
  cuda::AttentionArgs args{.batch = TwoTiles(trial.gpu, thin),
                           .qkv = trial.Upload(queries, kHeadDim),
                           .cache = kLayer,
                           .out = trial.Upload(std::vector<float>(queries.size()), kHeadDim)};
  args.cache.data = trial.Upload(cache, kHeadDim).data;
  LaunchFlashAttention(trial.stream, args);
  // Values are within 1. The weights and the result are rounded to float16, by 2^-11 each, and a
  // third such share is ample for the float32 arithmetic.
  return trial.Judge(args.out, expected, 3 * 0x1p-11);
}

std::string TryAttention() { return TryTiles(false); }
std::string TryThinAttention() { return TryTiles(true); }

std::string TryNorm() {
  constexpr int kWidth = 2048;  // Four warps.
  Trial trial;
  const std::vector<float> x = trial.Draw(kWidth);
  const double root = std::sqrt(Dot(x.data(), x.data(), kWidth) / kWidth);
  std::vector<double> expected(x.begin(), x.end());
  for (double& value : expected) value /= root;
  const cuda::Matrix out = trial.Upload(std::vector<float>(kWidth), kWidth, DType::kFloat32);
  LaunchAddNorm(trial.stream, 1,
                cuda::AddNormArgs{.residual = trial.Upload(x, kWidth, DType::kFloat32),
                                  .gain = trial.gpu.Upload(std::vector<float>(kWidth, 1)),
                                  .out = out});
  // The sum is exact, and four roundings follow.
  return trial.Judge(out, expected, 4 * 0x1p-24 / root);
}

struct Mutant {
  const char* name;
  Mutation mutation;
  std::string (*trial)();
  std::string_view symptom;
};

std::vector<std::string> VerdictsBySchedule(std::string (*trial)(), Mutation chosen) {
  mutation = chosen;
  std::vector<std::string> verdicts;
  for (int schedule = 0; schedule < emulator::kSchedules; ++schedule) {
    const emulator::ScopedSetting setting("SCHEDULE", schedule);
    verdicts.push_back(trial());
  }
  return verdicts;
}

TEST(UnbrokenKernels, PassUnderEverySchedule) {
  for (const auto trial : {TryGemm, TryAttention, TryThinAttention, TryNorm}) {
    EXPECT_THAT(VerdictsBySchedule(trial, Mutation::kNone), ::testing::Each(""));
  }
}

class BrokenKernel : public ::testing::TestWithParam<Mutant> {};

TEST_P(BrokenKernel, IsCaughtUnderEverySchedule) {
  const Mutant& mutant = GetParam();
  EXPECT_THAT(VerdictsBySchedule(mutant.trial, mutant.mutation),
              ::testing::Each(::testing::HasSubstr(std::string(mutant.symptom))));
}

#define SLUICE_MUTANT(name, trial, symptom) \
  Mutant { #name, Mutation::k##name, trial, symptom }
constexpr Mutant kMutants[] = {
    SLUICE_MUTANT(GemmWithoutBarrier, TryGemm, "in a race"),
    SLUICE_MUTANT(GemmWithoutWait, TryGemm, "a copy in flight"),
    SLUICE_MUTANT(GemmWaitsForOneGroupTooFew, TryGemm, "in a race"),
    SLUICE_MUTANT(GemmReadsOneRowTooMany, TryGemm, "cudaErrorIllegalAddress"),
    SLUICE_MUTANT(GemmStoresInTheNextRow, TryGemm, kWrongResult),
    SLUICE_MUTANT(AttentionWithoutStageBarrier, TryAttention, "in a race"),
    SLUICE_MUTANT(AttentionWithoutTileBarrier, TryAttention, "in a race"),
    SLUICE_MUTANT(AttentionWithoutWait, TryAttention, "a copy in flight"),
    SLUICE_MUTANT(AttentionSeesOnePositionAhead, TryAttention, kWrongResult),
    SLUICE_MUTANT(AttentionCopiesOneSlotTooMany, TryAttention, kWrongResult),
    SLUICE_MUTANT(ThinAttentionWithoutWarpBarrier, TryThinAttention, "in a race"),
    SLUICE_MUTANT(ThinAttentionWithoutStageBarrier, TryThinAttention, "in a race"),
    SLUICE_MUTANT(ThinAttentionWithOneExchange, TryThinAttention, "in a race"),
    SLUICE_MUTANT(ReductionWithoutBarrier, TryNorm, "in a race"),
};

INSTANTIATE_TEST_SUITE_P(Mutants, BrokenKernel, ::testing::ValuesIn(kMutants),
                         [](const auto& info) { return std::string(info.param.name); });

}  // namespace
}  // namespace sluice::test
