#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "engine/checkpoint/text_files.h"
#include "engine/exec/executor.h"
#include "engine/model/model_config.h"
#include "engine/schedule/scheduler.h"

namespace sluice {

// Each field is the flag of the same name; docs/serving.md describes them.
struct EngineOptions {
  std::string load_format = "auto";
  std::string dtype = "auto";
  std::string kv_cache_dtype = "auto";
  std::string device = "auto";
  std::string cpu_isa = "auto";
  int tensor_parallel_size = 1;
  std::optional<int> threads;
  std::optional<int> max_model_len;
  std::optional<int> kv_cache_tokens;
  int max_num_seqs = 128;
  int max_num_batched_tokens = 512;
  bool no_enable_prefix_caching = false;
  int replicas_on_device = 1;
};

// What is being served. Constant once loaded.
struct ModelInfo {
  ModelConfig config;
  TextFiles text;
  SchedulerOptions scheduling;
  int max_model_len = 0;
  DType kv_dtype = DType::kFloat32;
  uint64_t weight_bytes = 0;
  uint64_t kv_bytes = 0;
  std::string device;
  std::string weights_fingerprint;
  std::string numerics_fingerprint;
};

struct LoadedModel {
  ModelInfo info;
  std::unique_ptr<Executor> executor;
};

// Refuses a device that cannot be had, which is worth knowing before a download.
absl::Status CheckDevice(const EngineOptions& options);

// Reads a model's folder onto the device that `options` choose.
absl::StatusOr<LoadedModel> LoadModel(const std::filesystem::path& folder,
                                      const EngineOptions& options);

// The same onto given back ends, which leaves the options for the device unused.
absl::StatusOr<LoadedModel> LoadModel(const std::filesystem::path& folder, ModelConfig config,
                                      const EngineOptions& options,
                                      std::vector<Placement> placements);

}  // namespace sluice
