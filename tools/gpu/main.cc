// sluice-gpu-bench: lists the GPUs and measures them. gpu-check runs it.

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "engine/base/files.h"
#include "engine/base/flags.h"
#include "engine/base/log.h"
#include "engine/model/shard_plan.h"
#include "tools/gpu/link_speed.h"
#include "tools/gpu/model_speed.h"
#include "tools/gpu/op_speed.h"

namespace sluice::gpu_bench {
namespace {

constexpr int kNoGpuExitCode = 3;

struct Machine {
  const CudaLibrary* library = nullptr;
  std::vector<GpuInfo> gpus;
};

absl::StatusOr<Machine> OpenMachine() {
  Machine machine;
  ASSIGN_OR_RETURN(machine.library, OpenCudaLibrary());
  ASSIGN_OR_RETURN(machine.gpus, machine.library->ListGpus());
  RETURN_IF_ERROR(machine.library->CheckGpu(machine.gpus.front()));
  return machine;
}

void PrintGpus(const std::vector<GpuInfo>& gpus) {
  for (const GpuInfo& gpu : gpus) {
    std::cout << absl::StrFormat("%s, capability %d.%d, %s\n", gpu.name, gpu.capability / 10,
                                 gpu.capability % 10, FormatBytes(gpu.memory_bytes));
  }
}

absl::Status MeasureTogether(const Machine& machine, const Workload& workload) {
  const int ranks =
      std::min({static_cast<int>(machine.gpus.size()), kMostRanks, workload.model.query_heads});
  RETURN_IF_ERROR(MeasureLinks(*machine.library, ranks, workload, std::cout));
  return MeasureModel(*machine.library, machine.gpus.front(), ranks, Trial::kUsual, workload,
                      std::cout);
}

int Run(std::span<char* const> arguments) {
  std::string what = "model";
  std::string shape = "auto";
  std::string quantization = "none";
  std::string cache = "auto";
  std::vector<std::string> encodings = {"none"};
  for (const Encoding each : QuantizedEncodings()) encodings.emplace_back(NameOf(each));
  const Command command = {
      "sluice-gpu-bench",
      "Measures the CUDA back end on dummy weights. Exits with 3 if there is no usable GPU.",
      {{.name = "WHAT",
        .target = &what,
        .help = "List the GPUs; time a whole model in each mode, in the usual one or under a crowd "
                "of requests; time single ops; or time up to eight GPUs together",
        .choices = {"gpus", "model", "usual", "crowd", "ops", "parallel"}},
       {.name = "--shape",
        .target = &shape,
        .help = "The Llama to imitate; auto takes the 8B if it fits",
        .choices = {"auto", "70b", "8b", "1b", "tiny"}},
       {.name = "--quantization",
        .target = &quantization,
        .help = "The encoding of a whole model's weights",
        .choices = encodings},
       {.name = "--kv-cache-dtype",
        .target = &cache,
        .help = "The type of the KV cache; auto is bfloat16",
        .choices = {"auto", "fp8"}}}};
  if (const auto exit_code = ParseCommandLine(command, arguments)) return *exit_code;

  const absl::StatusOr<Machine> machine = OpenMachine();
  if (!machine.ok()) {
    std::cerr << "No usable GPU: " << machine.status().message() << '\n';
    return kNoGpuExitCode;
  }
  if (what == "gpus") {
    PrintGpus(machine->gpus);
    return 0;
  }
  std::cout << std::unitbuf;  // A run that is cut short keeps what it has measured.
  const GpuInfo& gpu = machine->gpus.front();
  const Workload workload =
      WorkloadFor(shape, EncodingNamed(quantization).value_or(Encoding::kFloat),
                  cache == "fp8" ? DType::kFloat8 : DType::kBFloat16, gpu);
  if (what == "parallel") return ExitCode(MeasureTogether(*machine, workload));
  if (what == "ops") return ExitCode(MeasureOps(*machine->library, workload, std::cout));
  const Trial trial = what == "crowd"   ? Trial::kCrowd
                      : what == "usual" ? Trial::kUsual
                                        : Trial::kModes;
  return ExitCode(MeasureModel(*machine->library, gpu, 1, trial, workload, std::cout));
}

}  // namespace
}  // namespace sluice::gpu_bench

int main(int argc, char** argv) { return sluice::gpu_bench::Run({argv + 1, argv + argc}); }
