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
  bool deterministic = false;  // Asks for what the CPU back end always gives.
  EngineOptions engine;
};

// The flags that fill `options`, which must outlive them.
Flags ReplicaFlags(ReplicaOptions& options);

// The model's folder, after downloading what is missing.
absl::StatusOr<std::filesystem::path> FetchModel(const ReplicaOptions& options);

// A worker prints this on standard output, then its gRPC address, once it can serve.
inline constexpr std::string_view kWorkerReadyPrefix = "Worker is ready: grpc://";

}  // namespace sluice
