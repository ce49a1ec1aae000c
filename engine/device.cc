#include "engine/device.h"

#include <algorithm>
#include <numeric>

#include "engine/base/log.h"
#include "engine/base/machine.h"
#include "engine/base/usage_error.h"
#include "engine/cautions.h"
#include "kernels/cuda_library.h"

namespace sluice {
namespace {

// Not empty. An error gives the reason why there is none.
absl::StatusOr<std::vector<int>> UsableGpus(const EngineOptions& options) {
  ASSIGN_OR_RETURN(const CudaLibrary* cuda, OpenCudaLibrary());
  ASSIGN_OR_RETURN(const std::vector<GpuInfo> gpus, cuda->ListGpus());
  const int first = options.gpu_index.value_or(0);
  if (first >= std::ssize(gpus)) {
    return absl::OutOfRangeError(
        Message("--gpu-index is ", first, ", but the last GPU's is ", gpus.size() - 1, "."));
  }
  std::vector<int> usable;
  absl::Status refusal;
  for (int index = first; index < std::ssize(gpus); ++index) {
    const absl::Status status = cuda->CheckGpu(gpus[index]);
    refusal.Update(status);
    if (status.ok()) {
      usable.push_back(index);
    } else if (options.gpu_index) {
      break;
    }
  }
  if (usable.empty()) return refusal;
  return usable;
}

// Divides `usable` into sets of consecutive GPUs, and gives the first of each.
absl::StatusOr<std::vector<int>> SetsOfGpus(const std::vector<int>& usable,
                                            const EngineOptions& options) {
  const int size = options.ranks_share_gpu ? 1 : options.tensor_parallel_size;
  std::vector<int> firsts;
  int longest = 0;
  for (int i = 0, run = 0; i < std::ssize(usable); ++i) {
    run = i > 0 && usable[i] == usable[i - 1] + 1 ? run + 1 : 1;
    longest = std::max(longest, run);
    if (run % size == 0) firsts.push_back(usable[i] + 1 - size);
  }
  if (firsts.empty()) {
    std::vector<int> counts(longest);
    std::iota(counts.begin(), counts.end(), 1);
    return InvalidArgument(
        "--tensor-parallel-size is ", size, ", but only ", longest,
        longest == 1 ? " GPU is" : " consecutive GPUs are", " usable",
        options.gpu_index ? Message(" from --gpu-index ", *options.gpu_index, " on") : "",
        ". This machine takes ", ListRankCounts(counts), ".");
  }
  if (options.gpu_index) firsts.resize(1);
  return firsts;
}

}  // namespace

absl::StatusOr<std::vector<int>> SettleDevice(EngineOptions& options) {
  if (options.tensor_parallel_size > kMostRanks) {
    return UsageError("--tensor-parallel-size is ", options.tensor_parallel_size,
                      ", but it goes from 1 to ", kMostRanks, ". --replicas uses more GPUs.");
  }
  if (options.n_gpu_layers == 0) options.device = "cpu";
  if (options.device == "cpu") return std::vector<int>();
  absl::StatusOr<std::vector<int>> gpus = UsableGpus(options);
  if (absl::IsOutOfRange(gpus.status())) return gpus.status();
  if (!gpus.ok()) {
    if (options.device == "cuda") return OfferingCpu(WithContext(gpus.status(), "--device cuda"));
    LogInfo("Using the CPU, as no GPU is usable: ", gpus.status().message());
    if (options.n_gpu_layers > 0) {
      LogWarning("--n-gpu-layers ", options.n_gpu_layers, " is ignored. No GPU is usable.");
    }
    options.device = "cpu";
    return std::vector<int>();
  }
  if (options.gpu_memory_utilization <= 0) {
    return UsageError("--gpu-memory-utilization is 0, which leaves no room on the GPU.");
  }
  options.device = "cuda";
  return SetsOfGpus(*gpus, options);
}

EngineOptions PlaceReplica(EngineOptions options, const std::vector<int>& gpus, int replica,
                           int replicas) {
  const int devices = std::max<int>(gpus.size(), 1);
  const int device = replica % devices;
  if (!gpus.empty()) options.gpu_index = gpus[device];
  options.replicas_on_device = replicas / devices + (device < replicas % devices ? 1 : 0);
  return options;
}

int ThreadsOfReplica(const EngineOptions& options) {
  return options.threads.value_or(std::max(1, UsableCores() / options.replicas_on_device));
}

int ThreadsOfRank(const EngineOptions& options) {
  return std::max(1, ThreadsOfReplica(options) / options.tensor_parallel_size);
}

DType GpuActivations(const ModelConfig& config, const EngineOptions& options) {
  if (const std::optional<DType> stated = DTypeNamed(options.dtype)) return *stated;
  if (config.dtype != DType::kFloat32) return config.dtype;
  return PrefersFloat16(config.spec) ? DType::kFloat16 : DType::kBFloat16;
}

Extent GpuLayers(const ModelSpec& spec, const EngineOptions& options) {
  const int count =
      options.n_gpu_layers < 0 ? spec.layers : std::min(options.n_gpu_layers, spec.layers);
  return {spec.layers - count, count};
}

absl::Status OfferingCpu(const absl::Status& status) {
  return {status.code(), Message(status.message(), status.message().back() == '.' ? "" : ".",
                                 " --device cpu does without the GPU.")};
}

}  // namespace sluice
