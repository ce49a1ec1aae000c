#include "engine/loaded_model.h"

#include <algorithm>
#include <future>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/machine.h"
#include "engine/base/sha256.h"
#include "engine/exec/memory_plan.h"
#include "kernels/devices.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

// Raise it with any change that alters a request's bits.
constexpr int kNumericsVersion = 1;

absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const EngineOptions& options) {
  RETURN_IF_ERROR(CheckDevice(options));
  return NewCpuBackend(
      {.threads = options.threads.value_or(std::max(1, UsableCores() / options.replicas_on_device)),
       .isa = options.cpu_isa == "auto" ? "" : options.cpu_isa});
}

// Without this check the kernel would end the process part way, with no word of why.
absl::Status CheckWeightsFit(const ModelConfig& config, const EngineOptions& options) {
  // A declared float32 is too often untrue to refuse a model by.
  const bool dummy = options.load_format == "dummy";
  const DType dtype = DTypeNamed(options.dtype).value_or(dummy ? config.dtype : DType::kFloat16);
  const auto needed = static_cast<uint64_t>(config.spec.MatrixParameters()) * SizeOf(dtype);
  const uint64_t available = AvailableMemory();
  if (needed <= available) return absl::OkStatus();
  return absl::ResourceExhaustedError(Message("the model's weights need ", FormatBytes(needed),
                                              ", but only ", FormatBytes(available),
                                              " of memory is available."));
}

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenCheckpoint(const fs::path& folder,
                                                           const ModelConfig& config,
                                                           const EngineOptions& options) {
  if (options.load_format != "dummy") return OpenSafetensors(folder);
  return NewDummyCheckpoint(DTypeNamed(options.dtype).value_or(config.dtype));
}

absl::StatusOr<TextFiles> LoadText(const fs::path& folder, const ModelConfig& config,
                                   const EngineOptions& options) {
  if (options.load_format == "dummy" && !NameExists(folder / "tokenizer.json")) {
    return SyntheticTextFiles(config.spec.vocab_size, config.eos_ids);
  }
  return ReadTextFiles(folder);
}

// A config that does not match its weights would otherwise serve nonsense in silence.
void WarnOfUnusedTensors(const WeightLoader& loader, const ModelSpec& spec) {
  std::vector<std::string> unused = loader.UnusedTensors();
  std::erase_if(unused, [&](const std::string& name) {
    return name.ends_with(".inv_freq") || name == spec.names.head + ".weight";
  });
  if (unused.empty()) return;
  LogWarning("config.json has no use for ", unused.size(), " of the weights' tensors, such as ",
             unused.front(), ". If it belongs to another model, answers will be wrong.");
}

// Sizes and allocates the KV cache and the workspace.
absl::Status Allocate(const EngineOptions& options, Decoder& decoder, ModelInfo& info) {
  info.kv_dtype = DTypeNamed(options.kv_cache_dtype).value_or(DType::kFloat32);
  const uint64_t block_bytes = decoder.KvBlockBytes(info.kv_dtype);
  ASSIGN_OR_RETURN(
      const KvPlan plan,
      PlanKvCache({.model_positions = info.config.spec.max_positions,
                   .max_sequences = options.max_num_seqs,
                   .max_model_len = options.max_model_len,
                   .kv_cache_tokens = options.kv_cache_tokens,
                   .block_bytes = block_bytes,
                   .available_bytes = AvailableMemory() / options.replicas_on_device}));
  if (!plan.notice.empty()) LogWarning(plan.notice);
  info.max_model_len = plan.max_model_len;
  info.kv_bytes = plan.blocks * block_bytes;
  info.scheduling = {.blocks = plan.blocks,
                     .max_sequences = options.max_num_seqs,
                     .token_budget = options.max_num_batched_tokens,
                     .prefix_cache = !options.no_enable_prefix_caching,
                     .weights = Sha256(info.weights_fingerprint)};
  return decoder.Allocate({options.max_num_batched_tokens, plan.blocks, info.kv_dtype});
}

}  // namespace

absl::Status CheckDevice(const EngineOptions& options) {
  if (options.device == "cuda") {
    return absl::FailedPreconditionError(
        "--device cuda: this build has no CUDA back end. Use --device cpu.");
  }
  if (options.tensor_parallel_size != 1) {
    return InvalidArgument("--tensor-parallel-size is ", options.tensor_parallel_size,
                           ", but only 1 is supported. One replica already uses every core.");
  }
  return absl::OkStatus();
}

absl::StatusOr<LoadedModel> LoadModel(const fs::path& folder, const EngineOptions& options) {
  ASSIGN_OR_RETURN(ModelConfig config, ReadModelConfig(folder));
  RETURN_IF_ERROR(CheckWeightsFit(config, options));
  std::vector<Placement> placements(1);
  placements[0].layers = config.spec.layers;
  ASSIGN_OR_RETURN(placements[0].backend, OpenBackend(options));
  return LoadModel(folder, std::move(config), options, std::move(placements));
}

absl::StatusOr<LoadedModel> LoadModel(const fs::path& folder, ModelConfig config,
                                      const EngineOptions& options,
                                      std::vector<Placement> placements) {
  ModelInfo info = {.config = std::move(config)};
  const ModelSpec& spec = info.config.spec;
  std::string numerics;
  for (const auto& [backend, layers] : placements) {
    info.device += (info.device.empty() ? "" : " and ") + backend->Description();
    numerics += Message(backend->Numerics(), " ", layers, " ");
  }

  ASSIGN_OR_RETURN(const auto checkpoint, OpenCheckpoint(folder, info.config, options));
  auto text =
      std::async(std::launch::async, [&] { return LoadText(folder, info.config, options); });
  WeightLoader loader(*checkpoint, DTypeNamed(options.dtype));
  ASSIGN_OR_RETURN(auto decoder, Decoder::Load(spec, loader, std::move(placements)));
  WarnOfUnusedTensors(loader, spec);
  ASSIGN_OR_RETURN(info.text, text.get());
  AddEosIds(info.text.eos_ids, info.config);
  info.weight_bytes = loader.bytes_loaded();
  info.weights_fingerprint = Sha256Hex(loader.Fingerprint() + spec.Identity());

  RETURN_IF_ERROR(Allocate(options, *decoder, info));
  info.numerics_fingerprint = Sha256Hex(
      Message(info.weights_fingerprint, numerics, NameOf(info.kv_dtype), kNumericsVersion));
  const int usable_tokens = std::clamp(info.text.tokenizer_size, 1, spec.vocab_size);
  return LoadedModel{std::move(info),
                     std::make_unique<Executor>(std::move(decoder), usable_tokens)};
}

}  // namespace sluice
