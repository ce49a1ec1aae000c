#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "router/pool/served_model.h"

namespace sluice {

// A model's text files, as a worker sends them.
struct TextAssets {
  std::string tokenizer_json;
  std::string tokenizer_config_json;
  std::string chat_template;
};

// Loads each tokenizer and template once, however many replicas have it, and keeps it while it is
// in use. Thread-safe.
class TextCache {
 public:
  using Entries = std::map<std::string, std::shared_ptr<const ModelText>>;  // By fingerprint.

  // A `template_override` that is not empty replaces every model's own template.
  explicit TextCache(std::string template_override);

  // Never waits for a load. Entries stay cached while the caller holds them.
  Entries Held() const;

  // Slow unless `fingerprint` is cached, in which case `files` is not read.
  absl::StatusOr<std::shared_ptr<const ModelText>> Load(const std::string& fingerprint,
                                                        const TextAssets& files);

 private:
  const std::string template_override_;
  std::mutex load_mutex_;  // Replicas that start together wait for the first one's load.
  mutable std::mutex entries_mutex_;
  std::map<std::string, std::weak_ptr<const ModelText>> entries_;
};

}  // namespace sluice
