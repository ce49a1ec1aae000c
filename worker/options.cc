#include "worker/options.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/base/limits.h"
#include "engine/base/log.h"
#include "engine/base/usage_error.h"
#include "engine/draft_model.h"
#include "engine/format_flags.h"
#include "engine/hub/hub.h"
#include "engine/model/model_config.h"
#include "engine/option_bounds.h"

namespace sluice {

Flags ReplicaFlags(ReplicaOptions& options) {
  EngineOptions& engine = options.engine;
  const Flags flags = {
      {"--model", &options.model, kModelHelp},
      {"--revision", &options.revision, "A branch, tag or commit of a hub model (default: main)"},
      {.name = "--served-model-name",
       .target = &options.served_model_names,
       .help = "Names that requests give as \"model\" (default: the model as written)",
       .refuse_empty = true},
      {.name = "--load-format",
       .target = &engine.load_format,
       .help = "dummy makes up weights, and a vocabulary if need be; the other names only check "
               "what the model is",
       .choices = {"auto", "safetensors", "pt", "gguf", "bitsandbytes", "dummy"}},
      {"--quantization", &engine.quantization,
       "fp8, llm-int8 or q8_0 quantizes at load; a model that is already quantized needs none"},
      {"--llm-int8-threshold", &engine.llm_int8_threshold,
       "Activations of this magnitude stay out of int8; 0 means none (default: the model's, or 6)",
       Flag::Range{0, 65504}},
      {.name = "--dtype",
       .target = &engine.dtype,
       .help = "The type of unquantized weights, and on a GPU of activations; auto keeps the "
               "model's, but a GPU narrows float32 to 16 bits",
       .choices = {"auto", "bfloat16", "float16", "half", "float32", "float"}},
      {.name = "--kv-cache-dtype",
       .target = &engine.kv_cache_dtype,
       .help = "The type of cached keys and values; auto is float32, or on a GPU as --dtype",
       .choices = {"auto", "fp8", "fp8_e4m3", "float16", "float32"}},
      {.name = "--device",
       .target = &engine.device,
       .help = "Where the model runs; auto takes a GPU if one is usable",
       .choices = {"auto", "cpu", "cuda"}},
      {.name = "--cpu-isa",
       .target = &engine.cpu_isa,
       .help = "The CPU kernels to use; auto takes the best that the processor runs",
       .choices = {"auto", "avx512", "avx2", "portable"}},
      {"--threads", &engine.threads,
       "Threads of each replica (default: its share of the usable cores)",
       Flag::Range{1, kMaxThreads}},
      {"--max-model-len", &engine.max_model_len,
       "The context in tokens (default: the model's, or what the KV cache holds)",
       Flag::Range{kShortestContext, kMaxPositions}},
      {"--ctx-size", &options.ctx_size,
       "The same, but no more than the model has; 0 for the default",
       Flag::Range{0, kMaxPositions}},
      {"--kv-cache-tokens", &engine.kv_cache_tokens,
       "The KV cache's size (default: half of the free memory, at most 4 GiB; on a GPU, what "
       "--gpu-memory-utilization leaves)",
       Flag::Range{1, kMaxPositions}},
      {"--max-num-seqs", &engine.max_num_seqs,
       "The most sequences that run at once (default: 128; on a GPU, 256)",
       Flag::Range{1, 1 << 16}},
      {"--max-queued-requests", &options.max_queued_requests,
       "Sequences that a replica takes on beyond --max-num-seqs; more are refused",
       Flag::Range{0, 1 << 24}},
      {"--max-num-batched-tokens", &engine.max_num_batched_tokens,
       "The most tokens in a step (default: 512; on a GPU, 2048)", Flag::Range{1, 1 << 17}},
      {"--max-prefill-slowdown", &engine.max_prefill_slowdown,
       "How many times as long one prompt may make the steps of running streams; 0 for no limit",
       Flag::Range{0, 1e6}},
      {.name = "--speculative-method",
       .target = &engine.speculative_method,
       .help =
           "How tokens are guessed ahead; auto takes a draft model if one is given, and else on "
           "the CPU ngram, which is prompt lookup",
       .choices = {"auto", "ngram", "draft_model", "none"}},
      {"--speculative-model", &engine.speculative_model,
       "A small model with the same vocabulary that guesses ahead, named as --model is"},
      {"--num-speculative-tokens", &engine.num_speculative_tokens,
       "The most tokens guessed for a sequence in a step; 0 for none", Flag::Range{0, 256}},
      {"--no-speculative-backoff", &engine.no_speculative_backoff,
       "Guesses that many tokens even where it is slower"},
      {"--no-enable-prefix-caching", &engine.no_enable_prefix_caching,
       "Computes every prompt in full"},
      {"--deterministic", &engine.deterministic,
       "The same bits under any load on a GPU, as is always so on the CPU"},
      {.name = "--tensor-parallel-size",
       .target = &engine.tensor_parallel_size,
       .help = "The ranks that one replica is divided among, up to 8: each a GPU, or a share of "
               "the cores",
       .range = Flag::Range{1, 1024},
       .alias = "-tp"},
      {"--ranks-share-gpu", &engine.ranks_share_gpu,
       "Puts all of a replica's ranks on one GPU, to try a size without having the GPUs"},
      {.name = "--n-gpu-layers",
       .target = &engine.n_gpu_layers,
       .help = "The layers on the GPU, with the rest on the CPU; -1 means all",
       .range = Flag::Range{-1, 1 << 20},
       .alias = "-ngl"},
      {"--stall-timeout", &engine.stall_timeout,
       "Ends a worker whose step has made no progress for this many seconds; 0 means never",
       Flag::Range{0, 1e6}},
      {"--gpu-memory-utilization", &engine.gpu_memory_utilization,
       "The part of a GPU's memory that its replicas fill with weights and KV cache",
       Flag::Range{0, 1}},
      {"--memory-bandwidth", &engine.memory_bandwidth,
       "The GB/s of each GPU, or without one of the CPU, for metrics and plans (default: found "
       "out)",
       Flag::Range{1e-3, 1e6}},
      {.name = "--metrics-prefix",
       .target = &options.metrics_prefix,
       .help = "Starts the names of a worker's metrics; vllm: suits vLLM's dashboards and gateways",
       .refuse_empty = true},
      {"--enforce-eager", &engine.enforce_eager, "Decodes on a GPU without CUDA graphs"},
      {.name = "--generation-config",
       .target = &options.generation_config,
       .help = "auto takes the defaults of sampling from the model; vllm takes neutral ones",
       .choices = {"auto", "vllm"}},
  };
  return Concatenate({flags, SamplingFlags(options.sampling)});
}

Flags PlacementFlags(EngineOptions& options) {
  return {{"--gpu-index", &options.gpu_index,
           "Which of the visible GPUs to use, or with ranks the first of them, from 0 (default: "
           "the first usable one)",
           Flag::Range{0, 1023}},
          {"--replicas-on-device", &options.replicas_on_device,
           "Divides the default threads and the device's memory among this many workers",
           Flag::Range{1, 1024}}};
}

absl::StatusOr<std::filesystem::path> FetchModel(const ReplicaOptions& options) {
  if (options.model.empty() && options.served_model_names.size() > 1) {
    return UsageError(
        "no model was given: --served-model-name takes every word after it. Put the model first.");
  }
  if (options.model.empty()) {
    return UsageError(
        "no model was given. Name a Hugging Face model, a folder or a GGUF file, as in "
        "--model HuggingFaceTB/SmolLM2-135M-Instruct.");
  }
  RETURN_IF_ERROR(CheckQuantizationName(options.engine));
  RETURN_IF_ERROR(CheckSpeculationFlags(options.engine));
  RETURN_IF_ERROR(CheckMetricsPrefix(options.metrics_prefix));
  const auto vet_config = [&](const std::filesystem::path& folder) -> absl::Status {
    ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(folder));
    // Files that have yet to come may still show it to be ModelOpt's, or GGUF.
    if (config.quantization.method.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(CheckLoadFormat(folder, config.quantization, options.engine));
    return RequestedEncoding(folder, config.quantization, options.engine).status();
  };
  return ResolveModel({.model = options.model,
                       .revision = options.revision,
                       .with_weights = options.engine.load_format != "dummy",
                       .vet_config = vet_config});
}

absl::Status FetchDraftModel(EngineOptions& options) {
  if (!UsesDraftModel(options)) return absl::OkStatus();
  const absl::StatusOr<std::filesystem::path> path = ResolveModel(
      {.model = options.speculative_model, .with_weights = options.load_format != "dummy"});
  if (!path.ok()) return AboutDraftModel(path.status());
  options.speculative_model = *path;
  return absl::OkStatus();
}

absl::Status SettleContext(const std::filesystem::path& path, ReplicaOptions& options) {
  const int wished = std::exchange(options.ctx_size, 0);
  if (wished == 0) return absl::OkStatus();
  if (options.engine.max_model_len) {
    return UsageError("--ctx-size and --max-model-len both set the context. Give one.");
  }
  ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(path));
  const int longest = config.spec.max_positions;
  if (wished > longest) {
    LogWarning("The context is ", longest, " tokens, the most that the model has, and not the ",
               wished, " of --ctx-size.");
  }
  options.engine.max_model_len = std::min(wished, longest);
  return absl::OkStatus();
}

absl::StatusOr<LoadedModel> LoadAndSummarize(const std::filesystem::path& path,
                                             ReplicaOptions options) {
  RETURN_IF_ERROR(FetchDraftModel(options.engine));
  const auto start = std::chrono::steady_clock::now();
  RETURN_IF_ERROR(SettleContext(path, options));
  ASSIGN_OR_RETURN(LoadedModel model, LoadModel(path, options.engine));
  if (options.generation_config == "vllm") model.info.config.defaults = {};
  OverrideDefaults(options.sampling, model.info.config.defaults);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  const std::vector<std::string>& names = options.served_model_names;
  LogInfo(absl::StrFormat("Loaded %s on %s in %.2f s: %s",
                          names.empty() ? options.model : names.front(), model.info.device,
                          time.count(), DescribeMemory(model.info)));
  return model;
}

}  // namespace sluice
