#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "engine/checkpoint/text_files.h"
#include "engine/exec/drafter.h"
#include "engine/exec/executor.h"
#include "engine/model/model_config.h"
#include "engine/options.h"
#include "engine/schedule/scheduler.h"

namespace sluice {

// What is being served. Constant once loaded.
struct ModelInfo {
  ModelConfig config;
  TextFiles text;
  SchedulerOptions scheduling;
  int max_model_len = 0;
  DType kv_dtype = DType::kFloat32;
  uint64_t weight_bytes = 0;  // Of all ranks, like the other bytes.
  std::vector<uint64_t> rank_weight_bytes;
  BytesByType matrix_bytes;         // All of weight_bytes but gains and biases.
  uint64_t draft_weight_bytes = 0;  // Not among those. The next two include the draft model's.
  uint64_t kv_bytes = 0;
  uint64_t workspace_bytes = 0;
  std::string device;
  std::string weights_fingerprint;
  std::string numerics_fingerprint;
  StallTimeout stall_timeout{};
};

struct LoadedModel {
  ModelInfo info;
  std::unique_ptr<Executor> executor;
  std::unique_ptr<Drafter> drafter;  // Null without a draft model.
};

// Reads a model's folder or GGUF file onto the device that `options` choose, and logs the progress
// of a long load.
absl::StatusOr<LoadedModel> LoadModel(const std::filesystem::path& model,
                                      const EngineOptions& options);

// The same onto given back ends, which leaves unused the options that choose and set up a device.
// A draft model goes onto `draft_backend`, or without one onto a device like the last layer's.
absl::StatusOr<LoadedModel> LoadModel(const std::filesystem::path& model, ModelConfig config,
                                      const EngineOptions& options, ReplicaDevices devices,
                                      std::unique_ptr<Backend> draft_backend = nullptr);
// For one rank.
absl::StatusOr<LoadedModel> LoadModel(const std::filesystem::path& model, ModelConfig config,
                                      const EngineOptions& options,
                                      std::vector<Placement> placements);

// The part of a load that gives ModelInfo::text.
absl::StatusOr<TextFiles> LoadText(const std::filesystem::path& model, const ModelConfig& config,
                                   const EngineOptions& options);

// For people: the memory of the weights by type, the KV cache and the workspace, and the context.
std::string DescribeMemory(const ModelInfo& info);

}  // namespace sluice
