// Conformance of RopeAndStoreKv and PagedAttention.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "tests/kernels/backend_fixture.h"

namespace sluice::test {
namespace {

struct Heads {
  int query, kv, dim, rotated_pairs;

  int width() const { return (query + 2 * kv) * dim; }
};

constexpr std::array<Heads, 7> kHeads = {{{4, 1, 64, 32},
                                          {9, 3, 16, 8},
                                          {2, 2, 10, 5},
                                          {1, 1, 2, 1},
                                          {7, 1, 24, 12},
                                          {1, 1, 96, 12},
                                          {2, 1, 128, 64}}};

// Feeds sequences of qkv rows through layer 1 of a cache that starts full of NaN.
class Harness {
 public:
  Harness(const Device& device, const Heads& heads, DType dtype, std::vector<Floats> sequences)
      : device_(device), heads_(heads), sequences_(std::move(sequences)) {
    Floats frequencies(heads.rotated_pairs);
    for (int i = 0; i < heads.rotated_pairs; ++i) frequencies[i] = std::pow(0.7F, i);
    frequencies_ = device.Upload(frequencies, heads.rotated_pairs);
    cache_ = device->NewKvCache({2, kBlocks, heads.query, heads.kv, heads.dim, dtype}).value();

    std::vector<BlockId> blocks(kBlocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    constexpr int kSlots = kBlocks * kBlockTokens;
    const Batch poison = {std::vector<TokenId>(kSlots), {{0, kSlots, 0, blocks}}};
    device->SetBatch(poison);
    device->RopeAndStoreKv(*device.Blank(kSlots, heads.width()), *frequencies_, *cache_, 1);

    int next = 0;
    for (const Floats& rows : sequences_) {
      std::vector<BlockId>& table = tables_.emplace_back(BlocksFor(rows.size() / heads.width()));
      for (BlockId& block : table) block = next++ * 37 % kBlocks;  // Scattered.
    }
    done_.resize(sequences_.size());
    outputs_.resize(sequences_.size());
  }

  // Advances each sequence by up to `rows` a step until all are done. Returns their outputs.
  std::vector<Floats> Run(int rows) {
    while (Step(rows)) {
    }
    return outputs_;
  }

 private:
  static constexpr int kBlocks = 64;

  bool Step(int most) {
    Batch batch;
    Floats qkv;
    for (size_t s = 0; s < sequences_.size(); ++s) {
      const int rows = std::min<int>(most, sequences_[s].size() / heads_.width() - done_[s]);
      if (rows == 0) continue;
      batch.sequences.push_back(
          {static_cast<int>(batch.tokens.size()), rows, done_[s], tables_[s]});
      batch.tokens.resize(batch.tokens.size() + rows, static_cast<TokenId>(s));
      const Floats part = Rows(sequences_[s], heads_.width(), done_[s], rows);
      qkv.insert(qkv.end(), part.begin(), part.end());
      done_[s] += rows;
    }
    if (qkv.empty()) return false;
    const auto input = device_.Upload(qkv, heads_.width());
    const auto out = device_.Blank(input->rows, heads_.query * heads_.dim);
    device_->SetBatch(batch);
    device_->RopeAndStoreKv(*input, *frequencies_, *cache_, 1);
    device_->PagedAttention(*input, *cache_, 1, *out);
    const Floats values = device_.Download(*out);
    for (int row = 0; row < out->rows; ++row) {
      Floats& output = outputs_[batch.tokens[row]];  // A row's token names its sequence.
      const Floats part = Rows(values, out->cols, row, 1);
      output.insert(output.end(), part.begin(), part.end());
    }
    return true;
  }

  const Device& device_;
  const Heads heads_;
  const std::vector<Floats> sequences_;
  std::unique_ptr<Tensor> frequencies_;
  std::unique_ptr<KvCache> cache_;
  std::vector<std::vector<BlockId>> tables_;
  std::vector<int> done_;
  std::vector<Floats> outputs_;
};

TEST_P(Conformance, AttentionAveragesValuesWhenScoresAreEqual) {
  // Rows are query, key, value; the zero queries make every score 0.
  const Floats rows = {0, 0, 5, 6, 1, 10, 0, 0, 7, 8, 3, 30};
  EXPECT_EQ(Harness(device_, {1, 1, 2, 1}, DType::kFloat32, {rows}).Run(2)[0],
            (Floats{1, 10, 2, 20}));
}

TEST_P(Conformance, AttentionMatchesTheOracleAndIgnoresUnusedSlots) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    for (const Heads& heads : kHeads) {
      const std::vector<int> lengths = {5, 1, 290, 16, 33};
      std::vector<Floats> sequences(lengths.size());
      std::ranges::transform(lengths, sequences.begin(),
                             [&](int length) { return Random(length * heads.width()); });
      const std::vector<Floats> actual = Harness(device_, heads, dtype, sequences).Run(100);
      const std::vector<Floats> expected = Harness(oracle_, heads, dtype, sequences).Run(100);
      // Inputs are at most 1, so a score is at most sqrt(dim) and errs by (dim + 8) u times that.
      // It moves the output twice as far, and the two sums over positions add u for each. In
      // float16 a key's last bit may round the other way, in at most one element of a head.
      const double key_flip = dtype == DType::kFloat16 ? 0x1p-10 * std::sqrt(2.0 / heads.dim) : 0;
      const double score_error = (heads.dim + 8) * kRoundoff * std::sqrt(heads.dim) + key_flip;
      for (size_t s = 0; s < lengths.size(); ++s) {
        EXPECT_TRUE(Within(actual[s], expected[s],
                           [&](size_t) { return 2 * score_error + 2 * lengths[s] * kRoundoff; }))
            << NameOf(dtype) << ", head size " << heads.dim << ", length " << lengths[s];
      }
    }
  }
}

TEST_P(Conformance, AttentionGivesTheSameBitsHoweverItIsChunkedOrBatched) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    for (const Heads& heads : {kHeads[1], kHeads[2], kHeads[4]}) {
      const Floats rows = Random(530 * heads.width(), 4);
      const Floats other = Random(280 * heads.width());
      const Floats whole = Harness(device_, heads, dtype, {rows}).Run(530)[0];
      for (const int chunk : {1, 7, 100}) {
        EXPECT_TRUE(SameBits(Harness(device_, heads, dtype, {rows}).Run(chunk)[0], whole)) << chunk;
      }
      EXPECT_TRUE(SameBits(Harness(device_, heads, dtype, {other, rows}).Run(3)[1], whole));
    }
  }
}

}  // namespace
}  // namespace sluice::test
