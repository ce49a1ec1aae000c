#include "engine/loaded_model.h"

#include <algorithm>
#include <future>
#include <numeric>

#include "engine/allocation.h"
#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/sha256.h"
#include "engine/cautions.h"
#include "engine/device.h"
#include "engine/draft_model.h"
#include "engine/exec/price_guess.h"
#include "engine/open_devices.h"
#include "engine/progress_pacer.h"
#include "engine/weights.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

// Raise it with any change that alters a request's bits.
constexpr int kNumericsVersion = 2;

// From the end of a step on a GPU to the start of one that was not queued behind it: a wake-up, a
// plan and a launch.
constexpr double kGpuInterruptionSeconds = 2e-4;

// Opened and checked, and yet to be read.
struct Weights {
  std::unique_ptr<Checkpoint> tensors;
  WeightSurvey survey;
};

absl::StatusOr<Weights> OpenAndSurvey(const fs::path& model, const ModelConfig& config,
                                      const EngineOptions& options) {
  Weights weights;
  ASSIGN_OR_RETURN(weights.tensors, OpenWeights(model, config, options));
  ASSIGN_OR_RETURN(weights.survey, SurveyWeights(config.spec, *weights.tensors));
  if (options.llm_int8_threshold &&
      std::ranges::count(weights.survey.Quantizations(), Encoding::kInt8,
                         &Quantization::encoding) == 0) {
    LogWarning("--llm-int8-threshold has no effect without --quantization llm-int8.");
  }
  return weights;
}

std::function<void(uint64_t)> ProgressLog(const WeightSurvey& survey, Backend& backend) {
  const uint64_t total =
      backend.Memory() ? survey.Bytes(backend.Traits().activations) : survey.Bytes();
  return [total, pacer = ProgressPacer()](uint64_t done) mutable {
    if (done >= total || !pacer.Due()) return;
    LogInfo("Loading weights: ", 100 * done / total, "% of ", FormatBytes(total));
  };
}

absl::Status LoadWeights(const Checkpoint& tensors, int threads, WeightLedger& ledger,
                         Ranks& ranks) {
  ColumnExchange exchange(ranks.size(), threads);
  const absl::Status loaded = ranks.Run([&](Decoder& decoder, int rank) {
    WeightLoader loader(tensors, ledger, exchange, rank);
    absl::Status status = decoder.Load(loader);
    if (!status.ok()) exchange.Abort();
    return status;
  });
  return WithMemoryRemedy(loaded, "the weights", "Free some memory, or take a smaller model.");
}

std::vector<Stage> StagesOf(const ReplicaDevices& devices) {
  std::vector<Stage> stages;
  Extent layers;
  for (const Placement& placement : devices.placements.front()) {
    layers = {layers.end(), placement.layers};
    Stage& stage = stages.emplace_back(Stage{layers, placement.backend->Traits().activations});
    if (const std::optional<DeviceMemory> memory = placement.backend->Memory()) {
      stage.gpu = devices.gpu;
      stage.gpu->memory_bytes = memory->total;
    }
  }
  return stages;
}

// Read up to the weights, so that one which does not suit is refused before the long load.
struct DraftFiles {
  ModelConfig config;
  Weights weights;
  EngineOptions options;
};

absl::StatusOr<DraftFiles> OpenDraft(const TextFiles& model_text, EngineOptions options) {
  const fs::path path = options.speculative_model;
  ASSIGN_OR_RETURN(ModelConfig config, ReadModelConfig(path));
  ASSIGN_OR_RETURN(const TextFiles text, LoadText(path, config, options));
  RETURN_IF_ERROR(CheckSameVocabulary(model_text, text));
  ASSIGN_OR_RETURN(Weights weights, OpenAndSurvey(path, config, options));
  return DraftFiles{std::move(config), std::move(weights), std::move(options)};
}

absl::StatusOr<DraftRank> LoadDraft(const DraftFiles& files, std::unique_ptr<Backend> backend) {
  const auto& [config, weights, options] = files;
  ReplicaDevices devices;
  if (backend) {
    devices.placements.emplace_back().push_back({std::move(backend), config.spec.layers});
  } else {
    ASSIGN_OR_RETURN(devices, OpenDevices(config, weights.survey, options));
  }
  const Shard whole = WholeModel(config.spec).shard;
  DraftRank draft = {{config.spec, weights.survey, whole, StagesOf(devices).front(), options}};
  WeightLedger ledger(1, ProgressLog(weights.survey, *devices.placements[0][0].backend));
  draft.ranks = std::make_unique<Ranks>(config.spec, std::vector{whole}, std::move(devices),
                                        options.on_rank_failure);
  RETURN_IF_ERROR(LoadWeights(*weights.tensors, ThreadsOfRank(options), ledger, *draft.ranks));
  return draft;
}

std::unique_ptr<Drafter> NewDrafter(const DraftFiles& files, DraftRank draft, int usable_tokens,
                                    ModelInfo& info) {
  const int vocab_size = files.config.spec.vocab_size;
  std::vector<MeteredDevice> devices = MeteredDevices({{draft.footprint}}, files.options);
  info.draft_weight_bytes = draft.footprint.weight_bytes();
  info.scheduling.prices.draft = GuessPrices(devices);
  info.scheduling.speculation.draft_vocab_size = vocab_size;
  return std::make_unique<Drafter>(
      std::make_unique<Executor>(std::move(draft.ranks), std::min(usable_tokens, vocab_size),
                                 info.scheduling.max_sequences, std::move(devices)));
}

absl::Status PrepareForSteps(const EngineOptions& options, const ReplicaFootprint& footprint,
                             Ranks& ranks, const DraftRank* draft, ModelInfo& info) {
  ASSIGN_OR_RETURN(const Allocation room,
                   Allocate(info.config.spec, options, footprint, ranks, draft));
  const bool plan_ahead = ranks[0].StepsInFlight() > 1;
  const bool only_cpu = !plan_ahead && !footprint.back().front().stage().gpu;
  for (const std::string& notice : room.kv.notices) LogWarning(notice);
  info.max_model_len = room.kv.max_model_len;
  info.workspace_bytes = room.workspace_bytes;
  info.kv_dtype = room.kv_dtype;
  info.kv_bytes = room.kv.blocks * room.kv_block_bytes;
  info.stall_timeout = StallTimeout(options.stall_timeout);
  info.scheduling = {.blocks = room.kv.blocks,
                     .max_sequences = room.limits.sequences,
                     .token_budget = room.limits.rows,
                     .prefix_cache = !options.no_enable_prefix_caching,
                     .weights = Sha256(info.weights_fingerprint),
                     .plan_ahead = plan_ahead,
                     .prices = {.model = GuessPrices(MeteredDevices(footprint, options)),
                                .interruption = plan_ahead ? kGpuInterruptionSeconds : 0},
                     .prefill_slowdown = options.max_prefill_slowdown,
                     .speculation = SpeculationOf(options, /*lookup_by_default=*/only_cpu)};
  return absl::OkStatus();
}

// After allocation, since a back end's description may depend on its KV cache.
void DescribeDevices(const Ranks& ranks, ModelInfo& info) {
  const std::vector<Placement>& placements = ranks[0].placements();
  std::string numerics;
  if (ranks.size() > 1) {
    info.device = Message(ranks.size(), " ranks joined by ",
                          placements.back().collective->Description(), ", the first on ");
    numerics = Message(ranks.size(), " ranks ");
  }
  for (const Placement& placement : placements) {
    if (&placement != &placements.front()) info.device += " and ";
    info.device += placement.backend->Description();
    if (placements.size() > 1) {
      info.device += Message(" for ", placement.layers, " of ", info.config.spec.layers, " layers");
    }
    numerics += Message(placement.backend->Numerics(), " ", placement.layers, " ");
  }
  info.numerics_fingerprint = Sha256Hex(
      Message(info.weights_fingerprint, numerics, NameOf(info.kv_dtype), kNumericsVersion));
}

absl::StatusOr<LoadedModel> Load(const fs::path& model, ModelConfig config, const Weights& weights,
                                 const EngineOptions& options, ReplicaDevices devices,
                                 std::unique_ptr<Backend> draft_backend) {
  RETURN_IF_ERROR(CheckSpeculationFlags(options));
  ModelInfo info = {.config = std::move(config)};
  const ModelSpec& spec = info.config.spec;
  ASSIGN_OR_RETURN(const std::vector<Shard> shards,
                   PlanShards(spec, weights.survey.Cuts(), std::ssize(devices.placements)));
  const ReplicaFootprint footprint =
      FootprintOfReplica(spec, weights.survey, shards, StagesOf(devices), options);
  auto text = std::async(std::launch::async, [&] { return LoadText(model, info.config, options); });
  auto ranks = std::make_unique<Ranks>(spec, shards, std::move(devices), options.on_rank_failure);
  Backend& last_backend = *(*ranks)[0].placements().back().backend;
  std::optional<DraftFiles> draft_files;
  if (UsesDraftModel(options)) {
    ASSIGN_OR_RETURN(info.text, text.get());
    auto opened = OpenDraft(info.text, DraftOptions(options, last_backend.Memory().has_value()));
    if (!opened.ok()) return AboutDraftModel(opened.status());
    draft_files = *std::move(opened);
  }
  WeightLedger ledger(ranks->size(), ProgressLog(weights.survey, last_backend));
  RETURN_IF_ERROR(LoadWeights(*weights.tensors, ThreadsOfRank(options), ledger, *ranks));
  if (text.valid()) {
    ASSIGN_OR_RETURN(info.text, text.get());
  }
  AddEosIds(info.text.eos_ids, info.config);
  info.rank_weight_bytes = ledger.rank_bytes();
  info.weight_bytes = std::reduce(info.rank_weight_bytes.begin(), info.rank_weight_bytes.end());
  info.matrix_bytes = ledger.matrix_bytes();
  info.weights_fingerprint = Sha256Hex(ledger.Fingerprint() + spec.Identity());

  std::optional<DraftRank> draft;
  if (draft_files) {
    absl::StatusOr<DraftRank> loaded = LoadDraft(*draft_files, std::move(draft_backend));
    if (!loaded.ok()) return AboutDraftModel(loaded.status());
    draft = *std::move(loaded);
  }
  RETURN_IF_ERROR(PrepareForSteps(options, footprint, *ranks, draft ? &*draft : nullptr, info));
  DescribeDevices(*ranks, info);
  for (const std::string& caution :
       Cautions(info, *weights.tensors, ledger.UnusedTensors(*weights.tensors),
                last_backend.Traits().activations)) {
    LogWarning(caution);
  }
  const int usable_tokens = std::clamp(info.text.tokenizer_size, 1, spec.vocab_size);
  auto executor =
      std::make_unique<Executor>(std::move(ranks), usable_tokens, info.scheduling.max_sequences,
                                 MeteredDevices(footprint, options));
  auto drafter = draft ? NewDrafter(*draft_files, *std::move(draft), usable_tokens, info) : nullptr;
  return LoadedModel{std::move(info), std::move(executor), std::move(drafter)};
}

absl::Status OfferingPlan(const absl::Status& status) {
  if (!absl::IsResourceExhausted(status)) return status;
  return absl::ResourceExhaustedError(
      Message(status.message(), " \"sluice plan\" with the same flags lists what would fit."));
}

}  // namespace

absl::StatusOr<LoadedModel> LoadModel(const fs::path& model, const EngineOptions& options) {
  ASSIGN_OR_RETURN(ModelConfig config, ReadModelConfig(model));
  ASSIGN_OR_RETURN(const Weights weights, OpenAndSurvey(model, config, options));
  absl::StatusOr<ReplicaDevices> devices = OpenDevices(config, weights.survey, options);
  if (!devices.ok()) return OfferingPlan(devices.status());
  const bool on_gpu = devices->placements.front().back().backend->Memory().has_value();
  absl::StatusOr<LoadedModel> loaded =
      Load(model, std::move(config), weights, options, *std::move(devices), nullptr);
  if (!absl::IsResourceExhausted(loaded.status())) return loaded;
  return OfferingPlan(on_gpu ? OfferingCpu(loaded.status()) : loaded.status());
}

absl::StatusOr<LoadedModel> LoadModel(const fs::path& model, ModelConfig config,
                                      const EngineOptions& options, ReplicaDevices devices,
                                      std::unique_ptr<Backend> draft_backend) {
  ASSIGN_OR_RETURN(const Weights weights, OpenAndSurvey(model, config, options));
  return Load(model, std::move(config), weights, options, std::move(devices),
              std::move(draft_backend));
}

absl::StatusOr<LoadedModel> LoadModel(const fs::path& model, ModelConfig config,
                                      const EngineOptions& options,
                                      std::vector<Placement> placements) {
  ReplicaDevices devices;
  devices.placements.push_back(std::move(placements));
  return LoadModel(model, std::move(config), options, std::move(devices));
}

absl::StatusOr<TextFiles> LoadText(const fs::path& model, const ModelConfig& config,
                                   const EngineOptions& options) {
  if (options.load_format == "dummy" && !HasTokenizer(model)) {
    return SyntheticTextFiles(config.spec.vocab_size, config.eos_ids);
  }
  return ReadTextFiles(model);
}

std::string DescribeMemory(const ModelInfo& info) {
  std::string types;
  for (const auto& [type, bytes] : info.matrix_bytes) {
    types += Message(types.empty() ? "" : ", ", type);
    if (info.matrix_bytes.size() > 1) types += " " + FormatBytes(bytes);
  }
  const uint64_t draft = info.draft_weight_bytes;
  return Message("weights ", FormatBytes(info.weight_bytes), " (", types, "), ",
                 draft > 0 ? "draft model " + FormatBytes(draft) + ", " : "", "KV cache ",
                 FormatBytes(info.kv_bytes), " (", info.scheduling.blocks * kBlockTokens,
                 " tokens in ", NameOf(info.kv_dtype), "), workspace ",
                 FormatBytes(info.workspace_bytes), ", context ", info.max_model_len, " tokens");
}

}  // namespace sluice
