#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace sluice {

// Each field is the flag of the same name; docs/serving.md describes them.
struct EngineOptions {
  std::string load_format = "auto";
  std::string quantization;
  std::optional<double> llm_int8_threshold;
  std::string dtype = "auto";
  std::string kv_cache_dtype = "auto";
  std::string device = "auto";
  std::string cpu_isa = "auto";
  int tensor_parallel_size = 1;
  std::optional<int> threads;
  std::optional<int> max_model_len;
  std::optional<int> kv_cache_tokens;
  std::optional<int> max_num_seqs;
  std::optional<int> max_num_batched_tokens;
  bool no_enable_prefix_caching = false;
  double max_prefill_slowdown = 2.5;
  std::string speculative_method = "auto";
  std::string speculative_model;  // To the engine, a folder or a GGUF file.
  int num_speculative_tokens = 15;
  bool no_speculative_backoff = false;
  double stall_timeout = 60;
  int replicas_on_device = 1;
  std::optional<double> memory_bandwidth;
  // Settings of a GPU, which the CPU ignores.
  bool deterministic = false;
  bool enforce_eager = false;
  double gpu_memory_utilization = 0.9;
  std::optional<int> gpu_index;
  int n_gpu_layers = -1;
  bool ranks_share_gpu = false;

  // No flag. If set, it is told at once, on any thread, why a rank has failed. The error itself is
  // returned only after the devices are freed, which a stuck driver can prevent.
  std::function<void(std::string_view cause)> on_rank_failure;
};

}  // namespace sluice
