#include "kernels/cuda/cuda_backend.h"

#include <algorithm>
#include <array>

#include "engine/base/check.h"
#include "engine/base/status.h"
#include "kernels/cuda/decode_graphs.h"
#include "kernels/cuda/device/attention.h"
#include "kernels/cuda/device/rowwise.h"
#include "kernels/cuda/device_batch.h"
#include "kernels/cuda/products.h"
#include "kernels/cuda/sampler.h"
#include "kernels/cuda/storage.h"

namespace sluice::cuda {
namespace {

constexpr int kStepsInFlight = 2;
constexpr size_t kStagingBytes = 32 << 20;

class CudaBackend : public GpuBackend {
 public:
  CudaBackend(GpuInfo gpu, const CudaOptions& options) : gpu_(std::move(gpu)), options_(options) {}

  absl::Status Open() {
    RETURN_IF_ERROR(staging_.Reserve(kStagingBytes));
    std::unique_ptr<Blas> blas;
    if (!options_.deterministic) {
      ASSIGN_OR_RETURN(blas, Blas::Open(allocator_, options_.warn));
    }
    products_.emplace(allocator_, options_.dtype, std::move(blas));
    return StatusOf(stream_);
  }

  const CudaOptions& options() const override { return options_; }
  Allocator& allocator() override { return allocator_; }

  void DropGraphs() override {
    graphs_.Clear();
    replay_size_.reset();
  }

  std::string Description() const override {
    return Message("GPU ", options_.gpu, " (", gpu_.name, ", ", NameOf(options_.dtype),
                   options_.deterministic ? ", deterministic" : "",
                   general_attention_ ? ", attention on the slow general kernel" : "", ")");
  }

  std::string Numerics() const override {
    // cuBLASLt chooses its kernels by the card, whereas ours need only the same instructions.
    return Message(
        "cuda ", CUDART_VERSION, " ", gpu_.capability, " ", NameOf(options_.dtype), " ",
        options_.deterministic ? "deterministic" : Message(gpu_.name, " ", cublasLtGetVersion()));
  }

  BackendTraits Traits() const override {
    return {.activations = options_.dtype,
            .batch_invariant = options_.deterministic,
            .steps_in_flight = kStepsInFlight,
            .logit_rows = 256};
  }

  uint64_t KvBytes(const KvShape& shape) const override {
    return shape.layers * KvLayerBytes(shape);
  }

  std::optional<DeviceMemory> Memory() override { return allocator_.Usage(); }

  absl::StatusOr<std::unique_ptr<Weight>> LoadWeight(const MatrixSource& source) override {
    ASSIGN_OR_RETURN(auto weights, LoadWeights({&source, 1}));
    return std::move(weights.front());
  }

  absl::StatusOr<std::vector<std::unique_ptr<Weight>>> LoadWeights(
      std::span<const MatrixSource> sources) override {
    ASSIGN_OR_RETURN(auto weights, storage_.LoadWeights(sources, options_.dtype));
    bool needs_more = false;
    for (const auto& weight : weights) needs_more |= products_->Expect(*weight);
    if (needs_more && limits_.rows > 0) {
      DropGraphs();
      RETURN_IF_ERROR(products_->Reserve(limits_));
    }
    return weights;
  }

  absl::StatusOr<std::unique_ptr<Tensor>> NewTensor(int rows, int cols,
                                                    Precision precision) override {
    return storage_.NewTensor(rows, cols,
                              precision == Precision::kFull ? DType::kFloat32 : options_.dtype);
  }

  absl::StatusOr<std::unique_ptr<KvCache>> NewKvCache(const KvShape& shape) override {
    general_attention_ = !HasFlashAttention(options_.dtype, shape.dtype, shape.head_dim);
    return storage_.NewKvCache(shape);
  }

  absl::Status Reserve(const WorkLimits& limits) override {
    RETURN_IF_ERROR(Synchronize());
    DropGraphs();
    limits_ = limits;
    batch_ = {};
    RETURN_IF_ERROR(products_->Reserve(limits));
    RETURN_IF_ERROR(device_batch_.Reserve(limits));
    RETURN_IF_ERROR(sampler_.Reserve(limits, kStepsInFlight + 1));
    ASSIGN_OR_RETURN(gathered_rows_, allocator_.Device(limits.rows * sizeof(int), "activations"));
    return absl::OkStatus();
  }

  void Write(std::span<const float> values, Tensor& tensor) override {
    storage_.Write(values, MatrixOf(tensor));
  }

  void Read(const Tensor& tensor, std::span<float> values) override {
    storage_.Read(MatrixOf(tensor), values);
  }

  void SetBatch(const Batch& batch) override {
    const auto rows = static_cast<int>(batch.tokens.size());
    const bool decodes = std::ssize(batch.sequences) == rows;
    replay_size_ = decodes ? graphs_.SizeFor(rows) : std::nullopt;
    steps_[steps_ended_ % kStepsInFlight].start.Record();
    batch_ = device_batch_.Upload(batch, replay_size_.value_or(rows));
  }

  void Embed(const Weight& table, TokenId first_token, Tensor& out) override {
    const DeviceWeight& weight = OnDevice(table);
    const TokenLookup tokens = {batch_.rows, sampler_.pending_tokens(), first_token, table.rows};
    if (table.quantization.encoding == Encoding::kFloat) {
      LaunchEmbed(stream_, batch_.row_count, {tokens, weight.matrix(), Full(out)});
    } else {
      LaunchExpand(stream_, {weight.packed, batch_.row_count, Full(out), 0, tokens});
    }
  }

  void AddNorm(int rows, const Tensor* delta, Tensor& residual, const Norm& norm,
               Tensor& out) override {
    products_->Produce(rows, Activations(out), [&](const Fp8Rows& rounded) {
      LaunchAddNorm(
          stream_, rows,
          {delta != nullptr ? Activations(*delta) : Matrix{}, Full(residual), Floats(norm.gain),
           norm.epsilon, Activations(out), Floats(norm.bias), norm.centered, rounded});
    });
  }

  void Add(int rows, const Tensor& x, Tensor& sum) override {
    LaunchAdd(stream_, rows, {Activations(x), Activations(sum)});
  }

  void Gelu(int rows, GeluForm form, Tensor& x) override {
    LaunchGelu(stream_, rows, {form == GeluForm::kTanh, Activations(x)});
  }

  void Linear(int rows, const Tensor& x, std::span<const Projection> projections,
              Tensor& out) override {
    products_->Linear(rows, Activations(x), projections, MatrixOf(out));
  }

  void GatedLinear(int rows, const Tensor& x, const Projection& gate, const Projection& up,
                   Tensor& out) override {
    SLUICE_CHECK(rows <= limits_.rows && out.cols <= limits_.widest_gate);
    products_->GatedLinear(rows, Activations(x), gate, up, Activations(out));
  }

  void RopeAndStoreKv(Tensor& qkv, const Rotary& rotary, KvCache& cache, int layer) override {
    LaunchRopeAndStore(stream_, {batch_, Activations(qkv), Full(*rotary.frequencies),
                                 LayerOf(cache, layer), rotary.scale, Floats(rotary.query_gain),
                                 Floats(rotary.key_gain), rotary.epsilon});
  }

  void PagedAttention(const Tensor& qkv, const KvCache& cache, int layer, int window,
                      Tensor& out) override {
    const KvShape& shape = cache.shape;
    SLUICE_CHECK(shape.query_heads == limits_.query_heads && shape.kv_heads == limits_.kv_heads &&
                 shape.head_dim == limits_.head_dim);
    const AttentionArgs args = {
        batch_, Activations(qkv), LayerOf(cache, layer), device_batch_.partials(), Activations(out),
        window};
    if (HasFlashAttention(options_.dtype, shape.dtype, shape.head_dim)) {
      LaunchFlashAttention(stream_, args);
    } else {
      LaunchGeneralAttention(stream_, args);
    }
  }

  void GatherRows(const Tensor& x, std::span<const int> rows, Tensor& out) override {
    SLUICE_CHECK(MatrixOf(x).dtype == MatrixOf(out).dtype && std::ssize(rows) <= limits_.rows);
    if (rows.empty()) return;
    GatherArgs args = {MatrixOf(x), nullptr, rows.front(), MatrixOf(out)};
    if (std::ranges::adjacent_find(rows, [](int a, int b) { return b != a + 1; }) != rows.end()) {
      staging_.Upload(rows.data(), rows.size_bytes(), gathered_rows_.get());
      args.indices = As<int>(gathered_rows_);
    }
    LaunchGather(stream_, static_cast<int>(rows.size()), args);
  }

  void Sample(const Tensor& logits, int usable_tokens, std::span<const SampleTask> tasks,
              std::span<SampleResult> results) override {
    SLUICE_CHECK(logits.cols <= limits_.vocab_size);
    sampler_.Sample(Full(logits), usable_tokens, tasks, results);
  }

  absl::Status RecordDecode(int most_rows, absl::FunctionRef<void(int rows)> ops) override {
    if (!options_.graphs) return absl::OkStatus();
    SLUICE_CHECK(most_rows >= 1 && most_rows <= limits_.rows);
    RETURN_IF_ERROR(Synchronize());
    const BatchView present = batch_;
    graphs_.Record(most_rows, [&](int rows) {
      batch_ = device_batch_.ViewForRecording(rows);
      ops(rows);
    });
    batch_ = present;
    replay_size_.reset();
    stream_.Synchronize();
    if (stream_.ok()) return absl::OkStatus();
    return {StatusOf(stream_).code(),
            stream_.failure() +
                " That was while recording CUDA graphs, which --enforce-eager turns off."};
  }

  bool ReplayDecode() override {
    if (replay_size_) graphs_.Launch(*replay_size_);
    return replay_size_.has_value();
  }

  void EndStep() override {
    SLUICE_CHECK(steps_ended_ - steps_waited_ < kStepsInFlight);
    Step& step = steps_[steps_ended_++ % kStepsInFlight];
    step.tasks = sampler_.queued();
    step.done.Record();
    staging_.Flip();
  }

  absl::Status WaitForStep() override {
    if (steps_waited_ == steps_ended_) return Synchronize();
    Step& step = steps_[steps_waited_++ % kStepsInFlight];
    step.done.Wait();
    sampler_.Deliver(step.tasks);
    return StatusOf(stream_);
  }

  std::optional<double> LastStepSeconds() override {
    const Step& step = steps_[(steps_waited_ - 1) % kStepsInFlight];
    return step.done.SecondsSince(step.start);
  }

  absl::Status Synchronize() override {
    stream_.Synchronize();
    sampler_.Deliver(sampler_.queued());
    steps_waited_ = steps_ended_;
    return StatusOf(stream_);
  }

 private:
  struct Step {
    explicit Step(Stream& stream)
        : start(stream, cudaEventDefault), done(stream, cudaEventBlockingSync) {}

    Event start;
    Event done;
    uint64_t tasks = 0;  // Sampler::queued at its end.
  };

  static const Matrix& Typed(const Tensor& tensor, DType dtype) {
    SLUICE_CHECK(MatrixOf(tensor).dtype == dtype);
    return MatrixOf(tensor);
  }
  static const Matrix& Full(const Tensor& tensor) { return Typed(tensor, DType::kFloat32); }
  static const float* Floats(const Tensor* tensor) {
    return tensor != nullptr ? static_cast<const float*>(Full(*tensor).data) : nullptr;
  }
  const Matrix& Activations(const Tensor& tensor) const { return Typed(tensor, options_.dtype); }

  const GpuInfo gpu_;
  const CudaOptions options_;
  Stream stream_{options_.gpu};
  Allocator allocator_{stream_};
  Staging staging_{allocator_};
  Storage storage_{allocator_, staging_, options_.load_threads};
  std::optional<Products> products_;
  DeviceBatch device_batch_{allocator_, staging_};
  Sampler sampler_{allocator_, staging_};
  Buffer gathered_rows_;
  DecodeGraphs graphs_{stream_};

  WorkLimits limits_;
  bool general_attention_ = false;
  BatchView batch_;
  std::optional<int> replay_size_;  // Of the graph that batch_ is padded for.
  std::array<Step, kStepsInFlight> steps_{Step(stream_), Step(stream_)};
  uint64_t steps_ended_ = 0;
  uint64_t steps_waited_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> NewBackend(const GpuInfo& gpu,
                                                    const CudaOptions& options) {
  auto backend = std::make_unique<CudaBackend>(gpu, options);
  RETURN_IF_ERROR(backend->Open());
  return backend;
}

}  // namespace sluice::cuda
