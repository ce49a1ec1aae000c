#include "tools/gpu/model_speed.h"

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "engine/base/log.h"
#include "engine/base/random.h"
#include "engine/engine.h"
#include "tools/gpu/timing.h"

namespace sluice::gpu_bench {
namespace {

namespace fs = std::filesystem;

struct Mode {
  std::string suffix;  // Of its figures' names.
  bool eager = false;
  bool deterministic = false;
  int ranks = 1;

  bool has_targets() const { return !eager && !deterministic && ranks == 1; }
};

std::vector<Mode> ModesFor(int ranks, Trial trial) {
  if (ranks > 1) return {{.suffix = Message(", ", ranks, " GPUs"), .ranks = ranks}};
  if (trial != Trial::kModes) return {Mode{}};
  return {{},
          {.suffix = ", eager", .eager = true},
          {.suffix = ", deterministic", .deterministic = true}};
}

// When each token of a sequence arrived.
using Arrivals = std::vector<double>;

class Stopwatch : public SequenceObserver {
 public:
  std::future<absl::StatusOr<Arrivals>> Result() { return result_.get_future(); }

  void OnUpdate(const Update& update) override {
    arrivals_.insert(arrivals_.end(), update.tokens.size(), Now());
    if (update.finish == Finish::kError) {
      result_.set_value(update.error);
    } else if (update.finish != Finish::kNone) {
      result_.set_value(arrivals_);
    }
  }

 private:
  Arrivals arrivals_;
  std::promise<absl::StatusOr<Arrivals>> result_;
};

// Runs greedy sequences together, each on a random prompt of its own.
absl::StatusOr<std::vector<Arrivals>> Generate(Engine& engine, int sequences, int prompt_tokens,
                                               int output_tokens) {
  std::vector<std::future<absl::StatusOr<Arrivals>>> results;
  uint64_t counter = 0;
  for (int i = 0; i < sequences; ++i) {
    Request request = {
        .sampling = {.temperature = 0}, .max_tokens = output_tokens, .ignore_eos = true};
    while (std::ssize(request.prompt) < prompt_tokens) {
      request.prompt.push_back(Mix64(++counter) % engine.model().config.spec.vocab_size);
    }
    const auto stopwatch = std::make_shared<Stopwatch>();
    results.push_back(stopwatch->Result());
    RETURN_IF_ERROR(engine.Submit(std::move(request), stopwatch).status());
  }
  std::vector<Arrivals> arrivals;
  for (auto& result : results) {
    ASSIGN_OR_RETURN(arrivals.emplace_back(), result.get());
  }
  return arrivals;
}

// The median time of the steps in which every sequence decodes. The first of them warm up, and
// are too few to move a median.
absl::StatusOr<double> DecodeSeconds(Engine& engine, const Workload& workload, int sequences) {
  ASSIGN_OR_RETURN(const std::vector<Arrivals> all,
                   Generate(engine, sequences, workload.prompt_tokens, workload.output_tokens));
  const Arrivals& last_to_start =
      *std::ranges::max_element(all, {}, [](const Arrivals& times) { return times.front(); });
  const Arrivals& first_to_end =
      *std::ranges::min_element(all, {}, [](const Arrivals& times) { return times.back(); });
  std::vector<double> steps;
  for (size_t i = 1; i < first_to_end.size(); ++i) {
    // The last sequence's first token ends a step that also computed a prompt.
    if (first_to_end[i - 1] < last_to_start.front()) continue;
    steps.push_back(first_to_end[i] - first_to_end[i - 1]);
  }
  if (steps.empty()) {
    return absl::InternalError(Message("the ", sequences, " sequences never decoded together."));
  }
  return Median(std::move(steps));
}

class ModelSpeed {
 public:
  ModelSpeed(const GpuInfo& gpu, const GpuRates& rates, const Workload& workload, std::ostream& out)
      : gpu_(gpu), rates_(rates), workload_(workload), out_(out) {}

  void ReportCard() {
    Report("card", std::nullopt,
           absl::StrFormat("copies %.0f GB/s of a peak of %.0f; bfloat16 GEMM %.0f TFLOP/s",
                           rates_.copy_bytes_per_second / 1e9, gpu_.peak_bytes_per_second / 1e9,
                           rates_.gemm_flops / 1e12));
    const Workload::Model& model = workload_.model;
    Report(
        "model", std::nullopt,
        Message(workload_.name, "'s shape in ",
                model.encoding == Encoding::kFloat ? "bfloat16" : NameOf(model.encoding),
                model.cache == DType::kFloat8 ? " and an FP8 cache" : "", ", with dummy weights"));
  }

  absl::Status Measure(const fs::path& folder, const Mode& mode, Trial trial) {
    const double start = Now();
    ASSIGN_OR_RETURN(
        LoadedModel model,
        LoadModel(folder, trial == Trial::kCrowd ? CrowdOptions(mode) : Options(mode)));
    LogInfo(absl::StrFormat("Loaded in %.1f s onto %s", Now() - start, model.info.device));
    Engine engine(std::move(model));
    if (trial == Trial::kCrowd) return MeasureCrowd(engine, mode);
    RETURN_IF_ERROR(MeasureDecode(engine, mode));
    // Prompts never run as graphs.
    if (!mode.eager) RETURN_IF_ERROR(MeasurePrefill(engine, mode));
    return MeasureBatches(engine, mode);
  }

 private:
  EngineOptions Options(const Mode& mode) const {
    const int sequences = std::ranges::max(workload_.batches);
    const int blocks_each = BlocksFor(workload_.prompt_tokens + workload_.output_tokens);
    EngineOptions options;
    options.load_format = "dummy";
    options.device = "cuda";
    if (workload_.model.encoding != Encoding::kFloat) {
      options.quantization = NameOf(workload_.model.encoding);
    }
    if (workload_.model.cache == DType::kFloat8) options.kv_cache_dtype = "fp8";
    options.max_model_len = workload_.prefill_tokens + 1;
    options.kv_cache_tokens = sequences * blocks_each * kBlockTokens + *options.max_model_len;
    options.max_num_seqs = sequences;
    options.no_enable_prefix_caching = true;
    options.tensor_parallel_size = mode.ranks;
    options.enforce_eager = mode.eager;
    options.deterministic = mode.deterministic;
    return options;
  }

  EngineOptions CrowdOptions(const Mode& mode) const {
    const Workload::Crowd& crowd = workload_.crowd;
    EngineOptions options = Options(mode);
    options.max_model_len = crowd.prompt_tokens + crowd.output_tokens;
    options.kv_cache_tokens.reset();
    options.gpu_memory_utilization = 0.95;
    options.max_num_seqs = crowd.requests;
    options.max_num_batched_tokens = crowd.step_tokens;
    return options;
  }

  absl::Status MeasureCrowd(Engine& engine, const Mode& mode) {
    const auto [requests, prompt_tokens, output_tokens, step_tokens] = workload_.crowd;
    RETURN_IF_ERROR(Generate(engine, 1, prompt_tokens, 2).status());
    const double start = Now();
    ASSIGN_OR_RETURN(const std::vector<Arrivals> all,
                     Generate(engine, requests, prompt_tokens, output_tokens));
    const double rate = 1.0 * requests * output_tokens / (Now() - start);
    const double target = TargetOf(mode, &Workload::Targets::output_tokens_per_second);
    Report(
        Message("crowd", mode.suffix),
        target > 0 ? std::optional(Goal{rate >= target, Message(target)}) : std::nullopt,
        absl::StrFormat("%.0f output tokens/s for %d requests of %d in and %d out; the last had "
                        "its first token after %.2f s",
                        rate, requests, prompt_tokens, output_tokens, all.back().front() - start));
    return absl::OkStatus();
  }

  absl::Status MeasureDecode(Engine& engine, const Mode& mode) {
    ASSIGN_OR_RETURN(const double seconds, DecodeSeconds(engine, workload_, 1));
    const int context = workload_.prompt_tokens + workload_.output_tokens / 2;
    const double rate = DecodeBytes(workload_.model, context) / seconds / mode.ranks;
    const double share = rate / gpu_.peak_bytes_per_second;
    Report(Message("decode", mode.suffix),
           GoalOf(mode, share, &Workload::Targets::decode_share_of_peak),
           absl::StrFormat("%.1f tokens/s; %.1f%% of copy, %.1f%% of peak bandwidth", 1 / seconds,
                           100 * rate / rates_.copy_bytes_per_second, 100 * share));
    return absl::OkStatus();
  }

  absl::Status MeasurePrefill(Engine& engine, const Mode& mode) {
    const int tokens = workload_.prefill_tokens;
    ASSIGN_OR_RETURN(const double seconds, MedianSeconds(workload_.samples, [&] {
                       return Generate(engine, 1, tokens, 1).status();
                     }));
    const double share =
        PrefillFlops(workload_.model, tokens) / seconds / (mode.ranks * rates_.gemm_flops);
    Report(Message("prefill", mode.suffix),
           GoalOf(mode, share, &Workload::Targets::prefill_share_of_gemm),
           absl::StrFormat("%.0f tokens/s on %d; %.1f%% of the GEMM rate", tokens / seconds, tokens,
                           100 * share));
    return absl::OkStatus();
  }

  absl::Status MeasureBatches(Engine& engine, const Mode& mode) {
    std::string figures;
    for (const int sequences : workload_.batches) {
      ASSIGN_OR_RETURN(const double seconds, DecodeSeconds(engine, workload_, sequences));
      absl::StrAppendFormat(&figures, "%s%.0f tokens/s with %d streams",
                            figures.empty() ? "" : "; ", sequences / seconds, sequences);
    }
    Report(Message("batches", mode.suffix), std::nullopt, figures);
    return absl::OkStatus();
  }

  struct Goal {
    bool met = false;
    std::string target;
  };

  double TargetOf(const Mode& mode, double Workload::Targets::* target) const {
    return mode.has_targets() ? workload_.targets.*target : 0;
  }

  std::optional<Goal> GoalOf(const Mode& mode, double share,
                             double Workload::Targets::* which) const {
    const double target = TargetOf(mode, which);
    if (target == 0) return std::nullopt;
    return Goal{share >= target, absl::StrFormat("%.0f%%", 100 * target)};
  }

  void Report(const std::string& name, const std::optional<Goal>& goal, const std::string& figure) {
    if (goal) {
      out_ << absl::StrFormat("%s\t%s\t%s (target %s)\n", name, goal->met ? "met" : "MISSED",
                              figure, goal->target);
    } else {
      out_ << name << "\tmeasured\t" << figure << '\n';
    }
  }

  const GpuInfo& gpu_;
  const GpuRates rates_;
  const Workload& workload_;
  std::ostream& out_;
};

}  // namespace

absl::Status MeasureModel(const CudaLibrary& library, const GpuInfo& gpu, int ranks, Trial trial,
                          const Workload& workload, std::ostream& out) {
  std::error_code ignored;
  std::string folder = fs::temp_directory_path(ignored) / "sluice-gpu-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return absl::ErrnoToStatus(errno, "cannot make " + folder);
  const absl::Cleanup remove_folder = [&] { fs::remove_all(folder, ignored); };
  std::ofstream(folder + "/config.json") << ConfigJson(workload.model);

  ASSIGN_OR_RETURN(const GpuRates rates, library.MeasureRates(0, workload.rates_size));
  ModelSpeed speed(gpu, rates, workload, out);
  if (ranks == 1) speed.ReportCard();
  for (const Mode& mode : ModesFor(ranks, trial)) {
    RETURN_IF_ERROR(speed.Measure(folder, mode, trial));
  }
  return absl::OkStatus();
}

}  // namespace sluice::gpu_bench
