#include "tests/cuda/gpu_engine.h"

#include "engine/device.h"
#include "tests/cuda/gpu_ranks.h"

namespace sluice::test {
namespace {

using Backends = std::vector<std::unique_ptr<Backend>>;

void Place(Backends backends, int layers, Collectives collectives, ReplicaDevices& devices) {
  collectives.resize(backends.size());
  for (size_t rank = 0; rank < backends.size(); ++rank) {
    devices.placements[rank].push_back(
        {std::move(backends[rank]), layers, std::move(collectives[rank])});
  }
}

void PlaceOnCpu(int ranks, int layers, ReplicaDevices& devices) {
  Backends backends(ranks);
  for (auto& backend : backends) backend = NewCpuBackend({.threads = 1}).value();
  Place(std::move(backends), layers, ranks > 1 ? NewHostCollectives(ranks) : Collectives(),
        devices);
}

void PlaceOnGpu(const GpuCase& gpu, int ranks, int layers, ReplicaDevices& devices) {
  Backends backends;
  std::vector<Backend*> group(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    group[rank] = backends.emplace_back(CaseOfRank(gpu, rank).NewBackend().value()).get();
  }
  Place(std::move(backends), layers,
        ranks > 1 ? gpu.Library().value()->Connect(group).value() : Collectives(), devices);
}

}  // namespace

std::unique_ptr<Engine> StartOnGpu(const GpuCase& gpu, const std::filesystem::path& folder,
                                   EngineOptions options) {
  const int ranks = options.tensor_parallel_size;
  options.kv_cache_tokens = options.kv_cache_tokens.value_or(4096);
  options.max_num_seqs = options.max_num_seqs.value_or(ranks > 1 ? 4 : 24);
  options.max_num_batched_tokens = options.max_num_batched_tokens.value_or(ranks > 1 ? 64 : 512);
  options.ranks_share_gpu = gpu.ranks_share_gpu;
  const ModelConfig config = ReadModelConfig(folder).value();
  const Extent on_gpu = GpuLayers(config.spec, options);
  ReplicaDevices devices = {std::vector<std::vector<Placement>>(ranks)};
  if (on_gpu.first > 0) PlaceOnCpu(ranks, on_gpu.first, devices);
  PlaceOnGpu(gpu, ranks, on_gpu.count, devices);
  auto draft = options.speculative_model.empty() ? nullptr : gpu.NewBackend().value();
  return std::make_unique<Engine>(
      LoadModel(folder, config, options, std::move(devices), std::move(draft)).value());
}

}  // namespace sluice::test
