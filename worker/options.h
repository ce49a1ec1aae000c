#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/flags.h"
#include "engine/loaded_model.h"
#include "worker/metrics_prefix.h"
#include "worker/sampling_options.h"

namespace sluice {

// What a replica serves and how. `sluice serve` takes the same flags and hands them on.
struct ReplicaOptions {
  std::string model;
  std::string revision;
  std::vector<std::string> served_model_names;
  EngineOptions engine;
  int ctx_size = 0;  // SettleContext makes it the engine's max_model_len.
  std::string generation_config = "auto";
  SamplingOptions sampling;
  int max_queued_requests = 2048;  // Twice the sequences of the largest request.
  std::string metrics_prefix = kDefaultMetricsPrefix;
};

inline constexpr const char* kModelHelp =
    "A Hugging Face name such as org/name or org/name:Q4_K_M, a folder or a GGUF file";

// The flags that fill `options`, which must outlive them.
Flags ReplicaFlags(ReplicaOptions& options);

// A worker's flags for its place on the machine, which `sluice serve` sets itself.
Flags PlacementFlags(EngineOptions& options);

// The model's folder or GGUF file, after downloading what is missing.
absl::StatusOr<std::filesystem::path> FetchModel(const ReplicaOptions& options);

// Does the same for --speculative-model, which becomes the path.
absl::Status FetchDraftModel(EngineOptions& options);

// Applies --ctx-size, which gives way to a model with a shorter context, with a notice.
absl::Status SettleContext(const std::filesystem::path& path, ReplicaOptions& options);

// Loads what FetchModel gave, and logs what it took.
absl::StatusOr<LoadedModel> LoadAndSummarize(const std::filesystem::path& path,
                                             ReplicaOptions options);

// A worker prints this on standard output, then its addresses, once it can serve.
inline constexpr std::string_view kWorkerReadyPrefix = "Worker is ready: ";

// Under --supervised it also prints an empty line this often.
inline constexpr std::chrono::milliseconds kWorkerHeartbeat(250);

}  // namespace sluice
