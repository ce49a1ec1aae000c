#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/base/flags.h"
#include "engine/loaded_model.h"

namespace sluice {

// What a replica serves and how. `sluice serve` takes the same flags and hands them on.
struct ReplicaOptions {
  std::string model;
  std::string revision;
  std::vector<std::string> served_model_names;
  EngineOptions engine;
  // Settings of a GPU, which the CPU back end ignores.
  bool deterministic = false;
  bool enforce_eager = false;
  double gpu_memory_utilization = 0.9;
};

// The flags that fill `options`, which must outlive them.
Flags ReplicaFlags(ReplicaOptions& options);

// The model's folder, after downloading what is missing.
absl::StatusOr<std::filesystem::path> FetchModel(const ReplicaOptions& options);

// A worker prints this on standard output, then its gRPC address, once it can serve.
inline constexpr std::string_view kWorkerReadyPrefix = "Worker is ready: grpc://";

}  // namespace sluice
