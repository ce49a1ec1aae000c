// What sluice-gpu-bench runs: a model's shape, and how much of each kind of work.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/cuda_library.h"

namespace sluice::gpu_bench {

struct Workload {
  struct Model {
    int layers = 0;
    int hidden = 0;
    int intermediate = 0;
    int query_heads = 0;
    int kv_heads = 0;
    int vocab_size = 0;
    bool tied_embeddings = false;
    Encoding encoding = Encoding::kFloat;  // Of the layers. GGUF's also take the head.
    DType cache = DType::kBFloat16;

    int head_dim() const { return hidden / query_heads; }
    int kv_width() const { return kv_heads * head_dim(); }
  };
  // Sequences of one length, each of which computes its last `rows` positions.
  struct Attention {
    int sequences = 0;
    int rows = 0;
    int length = 0;  // Whole blocks.
  };
  // Those that are 0 do not apply.
  struct Targets {
    double decode_share_of_peak = 0;
    double prefill_share_of_gemm = 0;
    double output_tokens_per_second = 0;
  };

  std::string name;
  Model model;
  Targets targets;
  int rates_size = 8192;  // For CudaLibrary::MeasureRates.
  int samples = 5;        // That a median is taken of, after one more to warm up.

  // Through the engine.
  int prompt_tokens = 64;  // Of a decoding sequence.
  int output_tokens = 96;
  int prefill_tokens = 2048;
  std::vector<int> batches = {32, 128};

  // Requests that all arrive at once, timed from then until the last has ended.
  struct Crowd {
    int requests = 512;
    int prompt_tokens = 1000;
    int output_tokens = 1000;
    int step_tokens = 8192;
  } crowd;

  // One op at a time.
  int calls = 32;                     // In a sample: enough to hide the wait that ends it.
  int64_t rotated_bytes = 256 << 20;  // Are read before any is read again: more than an L2 holds.
  std::vector<int> product_rows = {1, 8, 16, 64, 512, 2048};
  std::vector<Attention> attention = {{1, 1, 512},   {1, 1, 4096},    {1, 1, 32768},
                                      {32, 1, 512},  {32, 1, 4096},   {128, 1, 1024},
                                      {1, 512, 512}, {1, 2048, 2048}, {1, 2048, 8192}};
  std::vector<int> sampled_rows = {1, 32, 128};
};

// `shape` is "70b", "8b", "1b", "tiny" (for the emulator), or "auto" for the larger of the middle
// two that suits the GPU.
Workload WorkloadFor(const std::string& shape, Encoding encoding, DType cache, const GpuInfo& gpu);

// The model's config.json, in bfloat16.
std::string ConfigJson(const Workload::Model& model);

// What one sequence's decode step must read: every matrix but the embedding table, and the keys
// and values of `context` positions.
double DecodeBytes(const Workload::Model& model, int context);

// The operations that the engine spends on a prompt, a multiply-add counting two. Past the last
// layer's attention only one row goes on, and masked scores do not count.
double PrefillFlops(const Workload::Model& model, int tokens);

// Of one layer, for one sequence's last `rows` of `length` positions.
double AttentionFlops(const Workload::Model& model, int rows, int length);

// Of one layer's keys and values.
double KvBytes(const Workload::Model& model, int positions);

}  // namespace sluice::gpu_bench
