#include "tools/gpu/op_speed.h"

#include <cmath>
#include <numeric>
#include <random>

#include "absl/strings/str_format.h"
#include "engine/base/machine.h"
#include "engine/checkpoint/checkpoint.h"
#include "tools/gpu/timing.h"

namespace sluice::gpu_bench {
namespace {

constexpr DType kType = DType::kBFloat16;

struct Product {
  std::string name;
  int inputs = 0;
  std::vector<int> outputs;  // Of each of its weights.
  bool gated = false;
  Precision precision = Precision::kActivation;
  Encoding encoding = Encoding::kFloat;

  int all_outputs() const { return std::accumulate(outputs.begin(), outputs.end(), 0); }
  double values() const { return 1.0 * inputs * all_outputs(); }
  double bytes() const { return 1.0 * RowBytes(encoding, kType, inputs) * all_outputs(); }
};

std::vector<Product> ProductsOf(const Workload::Model& m) {
  const Product down = {"down", m.intermediate, {m.hidden}};
  std::vector<Product> products = {{"qkv", m.hidden, {m.hidden, m.kv_width(), m.kv_width()}},
                                   {"output", m.hidden, {m.hidden}},
                                   {"gate+up", m.hidden, {m.intermediate, m.intermediate}, true},
                                   down,
                                   {"head", m.hidden, {m.vocab_size}, false, Precision::kFull}};
  for (const Encoding encoding :
       {Encoding::kFp8, Encoding::kQ8_0, Encoding::kQ6K, Encoding::kQ4K}) {
    if (IsGguf(encoding) && down.inputs % GgufLayoutOf(encoding).weights != 0) continue;
    Product& packed = products.emplace_back(down);
    packed.name = Message(down.name, " ", NameOf(encoding));
    packed.encoding = encoding;
  }
  return products;
}

WorkLimits LimitsOf(const Workload& workload) {
  const Workload::Model& model = workload.model;
  WorkLimits limits = {.rows = std::ranges::max(workload.product_rows),
                       .sequences = std::ranges::max(workload.sampled_rows),
                       .widest_input = std::max(model.hidden, model.intermediate),
                       .widest_gate = model.intermediate,
                       .query_heads = model.query_heads,
                       .kv_heads = model.kv_heads,
                       .head_dim = model.head_dim(),
                       .vocab_size = model.vocab_size};
  limits.rows = std::max(limits.rows, workload.calls * limits.sequences);  // Sample tasks.
  for (const auto& [sequences, rows, length] : workload.attention) {
    limits.rows = std::max(limits.rows, sequences * rows);
    limits.sequences = std::max(limits.sequences, sequences);
    limits.positions = std::max(limits.positions, length);
  }
  return limits;
}

// Each method returns the seconds of one call.
class OpTimer {
 public:
  static absl::StatusOr<OpTimer> Open(const CudaLibrary& library, const Workload& workload,
                                      bool deterministic) {
    ASSIGN_OR_RETURN(auto backend, library.NewBackend({.dtype = kType,
                                                       .deterministic = deterministic,
                                                       .load_threads = UsableCores()}));
    RETURN_IF_ERROR(backend->Reserve(LimitsOf(workload)));
    return OpTimer(workload, std::move(backend));
  }

  // For each of the workload's numbers of rows.
  absl::StatusOr<std::vector<double>> TimeProduct(const Product& product) {
    std::vector<std::vector<std::unique_ptr<Weight>>> copies(CopiesOf(product.bytes()));
    std::vector<std::vector<Projection>> projections;
    for (auto& weights : copies) {
      ASSIGN_OR_RETURN(weights, RandomWeights(product));
      projections.emplace_back();
      for (const auto& weight : weights) projections.back().push_back({weight.get()});
    }
    RETURN_IF_ERROR(backend_->Reserve(LimitsOf(workload_)));  // Weights may need room of it.
    const int width = product.gated ? product.outputs[0] : product.all_outputs();
    const int most_rows = std::ranges::max(workload_.product_rows);
    ASSIGN_OR_RETURN(const auto x, RandomTensor(most_rows, product.inputs));
    ASSIGN_OR_RETURN(const auto out, backend_->NewTensor(most_rows, width, product.precision));
    std::vector<double> seconds;
    for (const int rows : workload_.product_rows) {
      ASSIGN_OR_RETURN(seconds.emplace_back(), Time([&](int call) {
                         const auto& chosen = projections[call % projections.size()];
                         if (!product.gated) return backend_->Linear(rows, *x, chosen, *out);
                         backend_->GatedLinear(rows, *x, chosen[0], chosen[1], *out);
                       }));
    }
    return seconds;
  }

  absl::StatusOr<double> TimeAttention(const Workload::Attention& work) {
    const Workload::Model& model = workload_.model;
    const int blocks_each = BlocksFor(work.length);
    // Scattered, as in a cache that has been in use.
    std::vector<BlockId> blocks(work.sequences * blocks_each);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, random_);
    const int layers = CopiesOf(work.sequences * KvBytes(model, work.length));
    ASSIGN_OR_RETURN(
        const auto cache,
        backend_->NewKvCache({layers, static_cast<int>(blocks.size()), model.query_heads,
                              model.kv_heads, model.head_dim(), model.cache}));
    ASSIGN_OR_RETURN(const auto qkv, RandomTensor(most_rows_, model.hidden + 2 * model.kv_width()));
    ASSIGN_OR_RETURN(const auto out,
                     backend_->NewTensor(most_rows_, model.hidden, Precision::kActivation));

    Batch batch = {.tokens = std::vector<TokenId>(work.sequences * work.rows)};
    for (int i = 0; i < work.sequences; ++i) {
      const std::span<const BlockId> own = std::span(blocks).subspan(i * blocks_each, blocks_each);
      RETURN_IF_ERROR(Fill(own, *qkv, *cache));
      batch.sequences.push_back({i * work.rows, work.rows, work.length - work.rows, own, i});
    }
    backend_->SetBatch(batch);
    return Time(
        [&](int call) { backend_->PagedAttention(*qkv, *cache, call % layers, kNoWindow, *out); });
  }

  absl::StatusOr<double> TimeSampling(int rows, const SamplingParams& params) {
    const int vocab_size = workload_.model.vocab_size;
    ASSIGN_OR_RETURN(const auto logits, RandomTensor(rows, vocab_size, Precision::kFull));
    const std::vector<SampleTask> tasks(rows, {.params = &params});
    const int calls = workload_.calls;
    std::vector<SampleResult> results(calls * rows);
    return Time([&](int call) {
      backend_->Sample(*logits, vocab_size, tasks,
                       std::span(results).subspan(call % calls * rows, rows));
    });
  }

 private:
  OpTimer(const Workload& workload, std::unique_ptr<Backend> backend)
      : workload_(workload), most_rows_(LimitsOf(workload).rows), backend_(std::move(backend)) {}

  int CopiesOf(double bytes) const { return std::ceil(workload_.rotated_bytes / bytes); }

  // `op` gets the number of calls before it.
  absl::StatusOr<double> Time(absl::FunctionRef<void(int call)> op) {
    RETURN_IF_ERROR(backend_->Synchronize());
    const int calls = workload_.calls;
    int call = 0;
    ASSIGN_OR_RETURN(const double seconds, MedianSeconds(workload_.samples, [&] {
                       for (int i = 0; i < calls; ++i) op(call++);
                       backend_->EndStep();
                       return backend_->WaitForStep();
                     }));
    return seconds / calls;
  }

  absl::StatusOr<std::vector<std::unique_ptr<Weight>>> RandomWeights(const Product& product) {
    const auto dummy =
        NewDummyCheckpoint(kType, [&](const std::string&, int) { return product.encoding; });
    std::vector<MatrixSource> sources;
    for (const int outputs : product.outputs) {
      ASSIGN_OR_RETURN(sources.emplace_back(),
                       dummy->Open(std::to_string(random_()), {outputs, product.inputs}));
      sources.back().quantization.fp8_activations = product.encoding == Encoding::kFp8;
    }
    return backend_->LoadWeights(sources);
  }

  absl::StatusOr<std::unique_ptr<Tensor>> RandomTensor(
      int rows, int cols, Precision precision = Precision::kActivation) {
    std::vector<float> values(static_cast<size_t>(rows) * cols);
    std::uniform_real_distribution<float> uniform(-2, 2);
    for (float& value : values) value = uniform(random_);
    ASSIGN_OR_RETURN(auto tensor, backend_->NewTensor(rows, cols, precision));
    backend_->Write(values, *tensor);
    return tensor;
  }

  // Stores keys and values at every position of a sequence's blocks, in every layer.
  absl::Status Fill(std::span<const BlockId> blocks, Tensor& qkv, KvCache& cache) {
    ASSIGN_OR_RETURN(const auto frequencies,
                     RandomTensor(1, cache.shape.head_dim / 2, Precision::kFull));
    const int length = std::ssize(blocks) * kBlockTokens;
    for (int position = 0; position < length; position += most_rows_) {
      const int rows = std::min(most_rows_, length - position);
      const Batch batch = {std::vector<TokenId>(rows),
                           {{0, rows, position, blocks.first(BlocksFor(position + rows))}}};
      backend_->SetBatch(batch);
      for (int layer = 0; layer < cache.shape.layers; ++layer) {
        backend_->RopeAndStoreKv(qkv, {frequencies.get()}, cache, layer);
      }
      RETURN_IF_ERROR(backend_->Synchronize());
    }
    return absl::OkStatus();
  }

  const Workload& workload_;
  int most_rows_;
  std::unique_ptr<Backend> backend_;
  std::minstd_rand random_{std::random_device()()};
};

constexpr const char* kRateHeadings = "        us     GB/s  TFLOP/s";

std::string Rates(double seconds, double bytes, double flops) {
  return absl::StrFormat("%10.1f %8.0f %8.1f", seconds * 1e6, bytes / seconds / 1e9,
                         flops / seconds / 1e12);
}

absl::Status PrintProducts(OpTimer& usual, OpTimer& deterministic, const Workload& workload,
                           std::ostream& out) {
  out << absl::StrFormat("\n%15s%28s%28s\n%-9s %5s%s%s\n", "", "default", "deterministic",
                         "product", "rows", kRateHeadings, kRateHeadings);
  for (const Product& product : ProductsOf(workload.model)) {
    ASSIGN_OR_RETURN(const std::vector<double> first, usual.TimeProduct(product));
    ASSIGN_OR_RETURN(const std::vector<double> second, deterministic.TimeProduct(product));
    for (size_t i = 0; i < first.size(); ++i) {
      const int rows = workload.product_rows[i];
      const double bytes = product.bytes();
      const double flops = 2 * product.values() * rows;
      out << absl::StrFormat("%-9s %5d%s%s\n", product.name, rows, Rates(first[i], bytes, flops),
                             Rates(second[i], bytes, flops));
    }
  }
  return absl::OkStatus();
}

absl::Status PrintAttention(OpTimer& timer, const Workload& workload, std::ostream& out) {
  out << "\nattention: sequences  rows each   length" << kRateHeadings << '\n';
  for (const Workload::Attention& work : workload.attention) {
    ASSIGN_OR_RETURN(const double seconds, timer.TimeAttention(work));
    out << absl::StrFormat(
        "%20d %10d %8d%s\n", work.sequences, work.rows, work.length,
        Rates(seconds, work.sequences * KvBytes(workload.model, work.length),
              work.sequences * AttentionFlops(workload.model, work.rows, work.length)));
  }
  return absl::OkStatus();
}

absl::Status PrintSampling(OpTimer& timer, const Workload& workload, std::ostream& out) {
  out << "\nsampling: rows  greedy us  top-p 0.9 us\n";
  for (const int rows : workload.sampled_rows) {
    ASSIGN_OR_RETURN(const double greedy, timer.TimeSampling(rows, {.temperature = 0}));
    ASSIGN_OR_RETURN(const double top_p, timer.TimeSampling(rows, {.top_p = 0.9F}));
    out << absl::StrFormat("%14d %10.1f %13.1f\n", rows, greedy * 1e6, top_p * 1e6);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureOps(const CudaLibrary& library, const Workload& workload, std::ostream& out) {
  ASSIGN_OR_RETURN(OpTimer usual, OpTimer::Open(library, workload, false));
  ASSIGN_OR_RETURN(OpTimer deterministic, OpTimer::Open(library, workload, true));
  out << workload.name << "'s ops in bfloat16. GB/s counts weights, or keys and values.\n";
  RETURN_IF_ERROR(PrintProducts(usual, deterministic, workload, out));
  RETURN_IF_ERROR(PrintAttention(usual, workload, out));
  return PrintSampling(usual, workload, out);
}

}  // namespace sluice::gpu_bench
