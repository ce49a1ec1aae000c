// The operations that a decoder is made of, and the storage that they work on.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/kv_blocks.h"
#include "engine/base/sampling_params.h"
#include "engine/base/token.h"
#include "kernels/dtype.h"

namespace sluice {

// A row-major matrix that has yet to be read.
struct MatrixSource {
  int rows = 0;
  int cols = 0;
  DType dtype = DType::kFloat32;
  // Copies `count` rows. Several threads may call it at once; a load reads each row once.
  std::function<absl::Status(int first_row, int count, void* destination)> read;

  size_t row_bytes() const { return cols * SizeOf(dtype); }
};

// A constant matrix [rows = outputs, cols = inputs], in its back end's own layout.
struct Weight {
  virtual ~Weight() = default;

  int rows = 0;
  int cols = 0;
  DType dtype = DType::kFloat32;
};

// Activations [rows, cols], or with one row a vector of parameters. Ops use the leading rows.
struct Tensor {
  virtual ~Tensor() = default;

  int rows = 0;
  int cols = 0;
};

struct KvShape {
  int layers = 0;
  int blocks = 0;
  int query_heads = 0;
  int kv_heads = 0;  // Query head h reads KV head h / (query_heads / kv_heads).
  int head_dim = 0;
  DType dtype = DType::kFloat32;
};

// Keys and values in blocks of kBlockTokens positions. Slots never stored to may hold anything.
struct KvCache {
  virtual ~KvCache() = default;

  KvShape shape;
};

// out = x * weight^T + bias.
struct Projection {
  const Weight* weight = nullptr;
  const Tensor* bias = nullptr;  // [1, weight->rows], or null.
};

// Consecutive positions of one sequence, in consecutive rows of a batch.
struct SequenceSlice {
  int first_row = 0;
  int rows = 0;
  int first_position = 0;
  std::span<const BlockId> blocks;  // From position 0 through the slice.
};

struct Batch {
  std::vector<TokenId> tokens;  // [rows]
  std::vector<SequenceSlice> sequences;
};

// What to do with one row of logits.
struct SampleTask {
  const SamplingParams* params = nullptr;
  std::span<const TokenId> prompt;
  std::span<const TokenId> output;  // Its length is the position that fixes the random draw.
  std::span<const TokenId> banned;
  std::optional<TokenId> given;     // Score this token instead of choosing one.
  std::optional<int> top_logprobs;  // Score the token, with this many alternatives.
};

// Empty if the logits hold a NaN or an infinity, or if every token is banned.
using SampleResult = std::optional<ScoredToken>;

// Lower temperatures are greedy.
inline constexpr float kLowestTemperature = 1e-5F;

// The largest work that ops will be given.
struct WorkLimits {
  int rows = 0;
  int widest_input = 0;  // Weight::cols.
  int head_dim = 0;
  int vocab_size = 0;
};

// One device. One thread drives it, and it must outlive all that it creates.
//
// Ops cannot fail and do not allocate: shapes are validated at load and Reserve sizes the
// workspace. They may run after they return; Synchronize waits for them. Each output row's bits
// depend on that row's inputs alone, never on other rows or on the number of threads.
class Backend {
 public:
  virtual ~Backend() = default;

  // For people: "CPU (avx2, 2 threads)".
  virtual std::string Description() const = 0;
  // Equal between back ends of one build that give the same bits.
  virtual std::string Numerics() const = 0;
  virtual uint64_t KvBytes(const KvShape& shape) const = 0;

  virtual absl::StatusOr<std::unique_ptr<Weight>> LoadWeight(const MatrixSource& source) = 0;
  virtual absl::StatusOr<std::unique_ptr<Tensor>> NewTensor(int rows, int cols) = 0;
  virtual absl::StatusOr<std::unique_ptr<KvCache>> NewKvCache(const KvShape& shape) = 0;
  virtual absl::Status Reserve(const WorkLimits& limits) = 0;

  // Copy the leading values of a tensor from and to the host, after earlier ops have run.
  virtual void Write(std::span<const float> values, Tensor& tensor) = 0;
  virtual void Read(const Tensor& tensor, std::span<float> values) = 0;

  // Sets the rows of Embed, RopeAndStoreKv and PagedAttention. `batch` must outlive those ops.
  virtual void SetBatch(const Batch& batch) = 0;

  // out[r] = table[token r].
  virtual void Embed(const Weight& table, Tensor& out) = 0;

  // residual += delta, if there is one; out = RMSNorm(residual) * gain.
  virtual void AddNorm(int rows, const Tensor* delta, Tensor& residual, const Tensor& gain,
                       float epsilon, Tensor& out) = 0;

  // Applies each projection to x and lays the results side by side. Their types may differ.
  virtual void Linear(int rows, const Tensor& x, std::span<const Projection> projections,
                      Tensor& out) = 0;

  // out = SiLU(gate(x)) * up(x).
  virtual void GatedLinear(int rows, const Tensor& x, const Projection& gate, const Projection& up,
                           Tensor& out) = 0;

  // A row of qkv holds all queries, all keys, all values. Rotates the queries in place and stores
  // the rotated keys and the values. Dimension i pairs with i + frequencies.cols, at an angle of
  // position * frequencies[i] in float32.
  virtual void RopeAndStoreKv(Tensor& qkv, const Tensor& frequencies, KvCache& cache,
                              int layer) = 0;

  // Causal attention of qkv's queries over the cache. out: [rows, query_heads * head_dim].
  virtual void PagedAttention(const Tensor& qkv, const KvCache& cache, int layer, Tensor& out) = 0;

  // out[i] = x[rows[i]].
  virtual void GatherRows(const Tensor& x, std::span<const int> rows, Tensor& out) = 0;

  // Runs task r on row r of logits. Ids from `usable_tokens` on pad the vocabulary and are never
  // chosen. A draw walks the kept tokens in id order until their probabilities add up to more than
  // CounterUniform. Ties go to the lower id. `results` is filled by the next Synchronize.
  virtual void Sample(const Tensor& logits, int usable_tokens, std::span<const SampleTask> tasks,
                      std::span<SampleResult> results) = 0;

  virtual absl::Status Synchronize() = 0;
};

}  // namespace sluice
