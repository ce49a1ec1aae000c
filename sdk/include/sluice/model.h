// Sluice's engine inside another program. Later releases keep this header compatible in source.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace sluice {

// Each field is the flag of `sluice serve` that has its name, with the same default.
struct ModelOptions {
  enum class Device { kAuto, kCpu, kCuda };

  Device device = Device::kAuto;
  std::string revision;
  std::string quantization;
  int tensor_parallel_size = 1;
  std::optional<int> threads;
  std::optional<int> max_model_len;
  std::optional<int> kv_cache_tokens;
  bool deterministic = false;
};

// Each field is the request field that has its name. The model's own defaults are not applied.
struct CompletionOptions {
  std::optional<int> max_tokens;  // Without it, up to a stop or the context's end.
  float temperature = 1;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  std::optional<uint64_t> seed;
  std::vector<std::string> stop;
  bool ignore_eos = false;
};

struct Completion {
  enum class Reason { kStop, kLength, kCancelled };

  std::string text;
  std::vector<int32_t> token_ids;  // With those that spell a stop.
  Reason reason = Reason::kStop;
};

// Thread-safe. Calls from several threads are batched, and on the CPU or with `deterministic` each
// gets the bits that it would get alone. It must outlive them.
class Model {
 public:
  // Gets each piece of valid UTF-8 on the caller's thread, and returns false to cancel.
  using TextSink = std::function<bool(std::string_view piece)>;

  // `name` is a folder, a GGUF file, or a hub name, which is downloaded if it is not cached.
  static absl::StatusOr<std::unique_ptr<Model>> Load(const std::string& name,
                                                     const ModelOptions& options = {});
  virtual ~Model() = default;

  // As a prompt: the names of special tokens count as those, and the model's framing is added.
  virtual absl::StatusOr<std::vector<int32_t>> Tokenize(std::string_view text) const = 0;

  // Returns when the completion has ended. A slow sink holds up no other call.
  virtual absl::StatusOr<Completion> Complete(std::vector<int32_t> prompt,
                                              const CompletionOptions& options,
                                              const TextSink& sink = nullptr) = 0;
};

}  // namespace sluice
