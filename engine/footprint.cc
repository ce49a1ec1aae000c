#include "engine/footprint.h"

#include <algorithm>
#include <map>

#include "engine/base/rounding.h"
#include "engine/device.h"
#include "kernels/gpu_memory.h"

namespace sluice {
namespace {

using Matrix = WeightSurvey::Matrix;

constexpr uint64_t kMib = 1 << 20;
constexpr uint64_t kFloatBytes = sizeof(float);
constexpr int kGpuLogitRows = 256;
constexpr int kFirstFp8Capability = 89;

// A GPU keeps the scales of FP8 and int8 in a buffer of their own.
struct GpuBytes {
  uint64_t codes = 0;
  uint64_t scales = 0;
};

// kernels/cuda/device/packed.h describes the layout.
GpuBytes GpuBytesOf(const Matrix& matrix, DType dtype) {
  const Encoding encoding = matrix.quantization.encoding;
  const uint64_t rows = matrix.shape.rows;
  const int cols = matrix.shape.cols;
  if (encoding == Encoding::kFloat) return {rows * RoundUp(cols, 8) * SizeOf(dtype)};
  if (!IsGguf(encoding)) {
    return {rows * RoundUp(cols, 32), rows * (RowBytes(encoding, dtype, cols) - cols)};
  }
  const GgufLayout block = GgufLayoutOf(encoding);
  const int bytes =
      block.weights == 32 ? block.bytes : 32 * block.code_bits + 16 + (block.has_minimum ? 4 : 2);
  return {RoundUp(rows, 8) * RoundUp(cols, 128) / block.weights * bytes};
}

uint64_t HeldBytes(const Matrix& matrix, const Stage& stage) {
  if (!stage.gpu) {
    return matrix.shape.rows *
           RowBytes(matrix.quantization.encoding, matrix.dtype, matrix.shape.cols);
  }
  const GpuBytes bytes = GpuBytesOf(matrix, stage.activations);
  return bytes.codes + bytes.scales;
}

// Matrices that take the same input share a buffer.
uint64_t GpuPagePadding(const WeightSurvey& held, DType dtype) {
  std::map<std::pair<int, MatrixRole>, GpuBytes> buffers;
  for (const Matrix& matrix : held.matrices) {
    const MatrixRole role = matrix.shape.role;
    GpuBytes& buffer =
        buffers[{matrix.shape.layer, role == MatrixRole::kKeyOrValue ? MatrixRole::kQuery : role}];
    const GpuBytes bytes = GpuBytesOf(matrix, dtype);
    buffer = {buffer.codes + bytes.codes, buffer.scales + bytes.scales};
  }
  uint64_t padding = 0;
  for (const auto& [key, buffer] : buffers) {
    for (const uint64_t bytes : {buffer.codes, buffer.scales}) padding += InGpuPages(bytes) - bytes;
  }
  return padding;
}

uint64_t NormValues(const ModelSpec& spec) { return spec.hidden * (spec.centered_norms ? 2UL : 1); }

// A layer's gains and biases.
uint64_t VectorValues(const ModelSpec& spec) {
  uint64_t values = 2 * NormValues(spec);
  if (spec.head_norms) values += 2UL * spec.head_dim;
  if (spec.biases.query_key_value) values += spec.query_width() + 2 * spec.kv_width();
  if (spec.biases.attention_output) values += spec.hidden;
  if (spec.biases.mlp) values += spec.hidden + spec.intermediate * (spec.gated() ? 2 : 1);
  return values;
}

}  // namespace

PartFootprint::PartFootprint(const ModelSpec& spec, const WeightSurvey& weights, const Shard& shard,
                             const Stage& stage, const EngineOptions& options)
    : spec_(Narrowed(spec, shard)),
      own_vocabulary_(shard.vocabulary.count),
      stage_(stage),
      options_(options),
      kv_dtype_(DTypeNamed(options.kv_cache_dtype).value_or(stage.activations)) {
  const WeightSurvey held = weights.Of(spec, {shard, stage.layers});
  CountWeights(held);
  CountCost(held);
}

void PartFootprint::CountWeights(const WeightSurvey& held) {
  weight_bytes_ = kFloatBytes * (stage_.layers.count * VectorValues(spec_) +
                                 (has_head() ? NormValues(spec_) : 0));
  for (const Matrix& matrix : held.matrices) {
    weight_bytes_ += HeldBytes(matrix, stage_);
    const auto& [shape, quantization, dtype] = matrix;
    if (quantization.encoding == Encoding::kFloat) continue;
    largest_quantized_ =
        std::max(largest_quantized_, RoundUp<uint64_t>(shape.rows, 128) * shape.cols);
    if (quantization.encoding == Encoding::kInt8 || MultipliesBytes(quantization)) {
      widest_rounded_ = std::max(widest_rounded_, shape.cols);
    }
  }
  if (!stage_.gpu) return;
  const uint64_t total = stage_.gpu->memory_bytes;
  const bool has_nccl = options_.tensor_parallel_size > 1 && !options_.ranks_share_gpu;
  overhead_bytes_ = GpuPagePadding(held, stage_.activations) + GpuRuntimeAllowance(total) +
                    (has_nccl ? NcclAllowance(total) : 0);
}

void PartFootprint::CountCost(const WeightSurvey& held) {
  for (const Matrix& matrix : held.matrices) {
    const MatrixShape& shape = matrix.shape;
    const bool is_table = shape.role == MatrixRole::kEmbedding;
    if (is_table && !(spec_.tied_embeddings && has_head())) continue;  // Only a few rows are read.
    const bool follows_attention =
        shape.role != MatrixRole::kQuery && shape.role != MatrixRole::kKeyOrValue;
    const bool for_outputs = is_table || shape.role == MatrixRole::kHead ||
                             (shape.layer + 1 == spec_.layers && follows_attention);
    const double flops = 2.0 * shape.rows * shape.cols;
    (for_outputs ? cost_.each_output : cost_.every_row) +=
        {static_cast<double>(HeldBytes(matrix, stage_)), flops,
         MultipliesBytes(matrix.quantization) ? flops : 0};
  }
  for (int layer = stage_.layers.first; layer < stage_.layers.end(); ++layer) {
    cost_.attention[spec_.window(layer)] +=
        {static_cast<double>(KvPositionBytes()), 4.0 * spec_.query_width()};
  }
}

bool PartFootprint::MultipliesBytes(const Quantization& quantization) const {
  if (!stage_.gpu) return IsGguf(quantization.encoding) || quantization.encoding == Encoding::kInt8;
  return quantization.encoding == Encoding::kFp8 && quantization.fp8_activations &&
         !options_.deterministic && stage_.activations != DType::kFloat32 &&
         stage_.gpu->capability >= kFirstFp8Capability;
}

// Of one layer. The CPU pads values.
uint64_t PartFootprint::KvPositionBytes() const {
  const uint64_t value_dim = stage_.gpu ? spec_.head_dim : RoundUp(spec_.head_dim, 16);
  return SizeOf(kv_dtype_) * spec_.kv_heads * (spec_.head_dim + value_dim);
}

uint64_t PartFootprint::KvBlockBytes() const {
  return KvPositionBytes() * stage_.layers.count * kBlockTokens;
}

uint64_t PartFootprint::WorkspaceBytes(const DecoderLimits& limits) const {
  uint64_t total = 0;
  for (const auto& buffers :
       {Tensors(limits), stage_.gpu ? GpuBuffers(limits) : CpuBuffers(limits)}) {
    for (const uint64_t bytes : buffers) total += stage_.gpu ? InGpuPages(bytes) : bytes;
  }
  return total;
}

// Those of LayerRange and Decoder.
std::vector<uint64_t> PartFootprint::Tensors(const DecoderLimits& limits) const {
  const uint64_t full = kFloatBytes * limits.rows;
  const uint64_t column = SizeOf(stage_.activations) * limits.rows;
  std::vector<uint64_t> tensors = {column * (spec_.query_width() + 2 * spec_.kv_width()),
                                   column * spec_.intermediate};
  tensors.insert(tensors.end(), 2, full * spec_.hidden);
  tensors.insert(tensors.end(), 2, column * spec_.query_width());
  tensors.insert(tensors.end(), spec_.parallel_residual ? 3 : 2, column * spec_.hidden);
  if (!has_head()) return tensors;
  const uint64_t logit_rows =
      std::min(limits.rows, stage_.gpu ? kGpuLogitRows : BackendTraits().logit_rows);
  tensors.push_back(column * spec_.hidden);
  tensors.push_back(SizeOf(stage_.activations) * logit_rows * spec_.hidden);
  tensors.push_back(kFloatBytes * logit_rows * spec_.vocab_size);
  if (options_.tensor_parallel_size > 1) {
    tensors.push_back(kFloatBytes * logit_rows * own_vocabulary_);
  }
  return tensors;
}

std::vector<uint64_t> PartFootprint::CpuBuffers(const DecoderLimits& limits) const {
  constexpr uint64_t kAttentionStates = 8192;
  const uint64_t widest = std::max({spec_.hidden, spec_.query_width(), spec_.intermediate});
  const uint64_t inputs = 2 * kFloatBytes * limits.rows * widest;
  const uint64_t attention = kFloatBytes * spec_.head_dim * (limits.rows + kAttentionStates);
  const uint64_t samplers = 4 * kFloatBytes * spec_.vocab_size * ThreadsOfRank(options_);
  return {inputs, attention, samplers};
}

std::vector<uint64_t> PartFootprint::GpuBuffers(const DecoderLimits& limits) const {
  const uint64_t rows = limits.rows;
  const uint64_t vocabulary = spec_.vocab_size;
  const uint64_t value_bytes = SizeOf(stage_.activations);
  const uint64_t segments = DivideUp(limits.positions, 256);
  const uint64_t partials = std::max(segments, std::min(segments * limits.sequences, 2048UL));
  const uint64_t attention = kFloatBytes * partials * spec_.query_heads * (spec_.head_dim + 2);
  const uint64_t batch =
      32 * rows + sizeof(BlockId) * limits.sequences * BlocksFor(limits.positions);
  const uint64_t sampler_input = sizeof(uint32_t) * (kMib + limits.positions + 4 * vocabulary);
  const uint64_t sampler_rows = kFloatBytes * std::min(rows, 128UL) * vocabulary;
  const uint64_t rounded_inputs = value_bytes * rows * widest_rounded_;
  std::vector buffers = {attention, batch, sampler_input, sampler_rows, rounded_inputs};

  const bool has_blas = !options_.deterministic;
  const bool expands = has_blas || stage_.activations == DType::kFloat32;
  if (has_blas) buffers.push_back(32 * kMib);
  if (spec_.gated() && (expands || largest_quantized_ > 0)) {
    buffers.push_back(2 * value_bytes * rows * spec_.intermediate);
  }
  if (expands) {
    buffers.push_back(std::min(value_bytes * largest_quantized_, stage_.gpu->memory_bytes / 256));
  }
  if (options_.tensor_parallel_size > 1 && !options_.ranks_share_gpu) {
    const uint64_t gathered = std::min<uint64_t>(rows, kGpuLogitRows) * own_vocabulary_;
    const uint64_t values = std::max(gathered, options_.deterministic ? rows * spec_.hidden : 0);
    buffers.push_back(std::min(kFloatBytes * values * options_.tensor_parallel_size,
                               MostNcclScratchBytes(stage_.gpu->memory_bytes)));
  }
  return buffers;
}

ReplicaFootprint FootprintOfReplica(const ModelSpec& spec, const WeightSurvey& weights,
                                    const std::vector<Shard>& shards,
                                    const std::vector<Stage>& stages,
                                    const EngineOptions& options) {
  ReplicaFootprint footprint;
  for (const Stage& stage : stages) {
    std::vector<PartFootprint>& ranks = footprint.emplace_back();
    for (const Shard& shard : shards) ranks.emplace_back(spec, weights, shard, stage, options);
  }
  return footprint;
}

uint64_t BytesOnGpu(const WeightSurvey& weights, DType dtype) {
  const Stage stage = {.activations = dtype, .gpu = GpuInfo()};
  uint64_t bytes = 0;
  for (const Matrix& matrix : weights.matrices) bytes += HeldBytes(matrix, stage);
  return bytes;
}

}  // namespace sluice
