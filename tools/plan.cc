// `sluice plan`: whether a model fits, and how fast it could be, without loading it.

#include "engine/plan/plan.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/machine.h"
#include "engine/base/usage_error.h"
#include "engine/device.h"
#include "engine/draft_model.h"
#include "engine/hub/hub.h"
#include "tools/cli/peer_flags.h"
#include "tools/commands.h"
#include "worker/options.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

struct PlanOptions {
  std::string operand;
  std::string gpu;
  std::optional<double> gpu_memory;
  std::optional<double> host_memory;
  std::optional<double> tflops;
  int replicas = 1;
  std::optional<int> input_len;
  std::optional<int> output_len;
  bool json = false;
  ReplicaOptions replica;
};

Command PlanCommand(PlanOptions& options) {
  std::string cards;
  for (const Hardware& card : KnownGpus()) cards += card.name + ", ";
  constexpr Flag::Range kPositive = {1e-3, 1e6};
  constexpr Flag::Range kTokens = {1, 1 << 29};
  Command command = {
      "sluice plan",
      "Says whether a model fits and how fast it could be, from its config.json or GGUF header.\n"
      "It takes the flags of sluice serve, and as --quantization also a GGUF type such as Q4_K_M.",
      {{"MODEL", &options.operand, Message(kModelHelp, ", or a config.json")},
       {"--gpu", &options.gpu, "One of " + cards + "(default: this machine, measured)"},
       {"--gpu-memory", &options.gpu_memory, "The memory of each GPU, in GiB", kPositive},
       {"--host-memory", &options.host_memory,
        "The CPU's memory, in GiB (default: what is available here)", kPositive},
       {"--tflops", &options.tflops, "The device's dense TFLOP/s in the type of activations",
        kPositive},
       {"--replicas", &options.replicas, "Workers that share the device", Flag::Range{1, 1024}},
       {"--input-len", &options.input_len, "The prompt tokens of a request (default: 1000)",
        kTokens},
       {"--output-len", &options.output_len, "Its output tokens (default: 1000)", kTokens},
       {"--json", &options.json, "Prints the plan as JSON"}},
      &PeerFlags()};
  for (Flag& flag : ReplicaFlags(options.replica)) command.flags.push_back(std::move(flag));
  return command;
}

// A folder that is removed with all in it.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::error_code error;
    std::string name = fs::temp_directory_path(error) / "sluice-plan-XXXXXX";
    if (!error && mkdtemp(name.data()) != nullptr) path_ = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  // Empty if none could be made.
  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

absl::StatusOr<fs::path> FindModel(const ReplicaOptions& options, const fs::path& scratch) {
  std::error_code error;
  const fs::path file = fs::absolute(ExpandHome(options.model), error);
  const bool is_config = file.extension() == ".json";
  if (is_config) RETURN_IF_ERROR(InputFile::Open(file).status());
  if (is_config && file.filename() == "config.json") return file.parent_path();
  if (scratch.empty() && (is_config || !FileExists(file))) {
    return absl::FailedPreconditionError("cannot make a temporary folder. Check TMPDIR.");
  }
  if (!is_config) return PreviewModel({options.model, options.revision}, scratch);
  fs::create_symlink(file, scratch / "config.json", error);  // A failure shows in reading it.
  return scratch;
}

absl::StatusOr<PlannedModel> ReadDraft(const EngineOptions& options) {
  const ScratchFolder scratch;
  ASSIGN_OR_RETURN(const fs::path path,
                   FindModel({.model = options.speculative_model}, scratch.path()));
  return PlannedModel::Read(path, DraftOptions(options, /*on_gpu=*/false));
}

uint64_t FromGib(double gib) { return static_cast<uint64_t>(gib * (1 << 30)); }

// Empty for the CPU. With this machine's GPUs, it also settles how many replicas share one.
absl::StatusOr<std::optional<Hardware>> ChooseGpu(const PlanOptions& options,
                                                  EngineOptions& engine) {
  const bool stated = !options.gpu.empty() || options.gpu_memory;
  if (stated && engine.device == "cpu") {
    return UsageError("--device is cpu, but --gpu or --gpu-memory asks for a GPU. Drop one.");
  }
  if (!options.gpu.empty()) return GpuNamed(options.gpu);
  if (stated) {
    if (!options.replica.engine.memory_bandwidth || !options.tflops) {
      return UsageError("--gpu-memory needs --memory-bandwidth and --tflops, or a --gpu to ",
                        "take them from.");
    }
    return Hardware{.name = "GPU", .capability = 90};
  }
  EngineOptions settled = engine;
  ASSIGN_OR_RETURN(const std::vector<int> gpus, SettleDevice(settled));
  if (gpus.empty()) return std::nullopt;
  engine = PlaceReplica(engine, gpus, 0, options.replicas);
  return MeasureGpu(gpus.front());
}

void StateRates(const PlanOptions& options, Hardware& device) {
  if (const auto gigabytes = options.replica.engine.memory_bandwidth) {
    device.bytes_per_second = *gigabytes * 1e9;
  }
  if (!options.tflops) return;
  const double narrow = device.flops_16_bits > 0 ? device.flops_8_bits / device.flops_16_bits : 2;
  device.flops_32_bits = device.flops_16_bits = *options.tflops * 1e12;
  device.flops_8_bits = narrow * device.flops_16_bits;
}

absl::StatusOr<Deployment> Deploy(const PlanOptions& options) {
  Deployment deployment = {options.replica.engine};
  EngineOptions& engine = deployment.options;
  engine.replicas_on_device = options.replicas;
  ASSIGN_OR_RETURN(deployment.gpu, ChooseGpu(options, engine));
  const int threads = std::min(engine.threads.value_or(0) * options.replicas, UsableCores());
  ASSIGN_OR_RETURN(deployment.cpu, MeasureCpu(threads));
  if (options.host_memory) deployment.cpu.memory_bytes = FromGib(*options.host_memory);
  if (options.gpu_memory && deployment.gpu) {
    deployment.gpu->memory_bytes = FromGib(*options.gpu_memory);
  }
  StateRates(options, deployment.gpu ? *deployment.gpu : deployment.cpu);
  return deployment;
}

absl::Status Run(PlanOptions options) {
  ReplicaOptions& replica = options.replica;
  if (replica.model.empty() == options.operand.empty()) {
    return UsageError("give one model: sluice plan MODEL [--gpu NAME]");
  }
  replica.model += options.operand;
  ASSIGN_OR_RETURN(Deployment deployment, Deploy(options));
  const ScratchFolder scratch;
  ASSIGN_OR_RETURN(const fs::path path, FindModel(replica, scratch.path()));
  RETURN_IF_ERROR(SettleContext(path, replica));
  deployment.options.max_model_len = replica.engine.max_model_len;
  ASSIGN_OR_RETURN(PlannedModel model, PlannedModel::Read(path, deployment.options));
  RETURN_IF_ERROR(CheckSpeculationFlags(deployment.options));
  if (UsesDraftModel(deployment.options)) {
    absl::StatusOr<PlannedModel> draft = ReadDraft(deployment.options);
    if (!draft.ok()) return AboutDraftModel(draft.status());
    RETURN_IF_ERROR(AboutDraftModel(
        CheckVocabularySizes(model.config.spec.vocab_size, draft->config.spec.vocab_size)));
    deployment.draft = *std::move(draft);
  }
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(replica.model, std::move(model), std::move(deployment),
                                             options.input_len, options.output_len));
  std::cout << (options.json ? PlanAsJson(plan) : PlanAsText(plan));
  return absl::OkStatus();
}

}  // namespace

int RunPlan(std::span<char* const> arguments) {
  PlanOptions options;
  const std::optional<int> exit_code = ParseCommandLine(PlanCommand(options), arguments);
  return exit_code ? *exit_code : ExitCode(Run(std::move(options)));
}

}  // namespace sluice
