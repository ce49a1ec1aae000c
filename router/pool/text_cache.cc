#include "router/pool/text_cache.h"

#include <utility>

#include "engine/base/status.h"
#include "router/chat/chat_template.h"

namespace sluice {
namespace {

absl::StatusOr<std::shared_ptr<const ModelText>> LoadText(const TextAssets& files,
                                                          const std::string& template_override) {
  auto text = std::make_shared<ModelText>();
  ASSIGN_OR_RETURN(text->tokenizer, Tokenizer::FromJson(files.tokenizer_json));
  const auto chat_template =
      ChatTemplate::Create(files.tokenizer_config_json,
                           template_override.empty() ? files.chat_template : template_override);
  if (chat_template.ok()) {
    text->chat_template = *chat_template;
  } else if (!absl::IsNotFound(chat_template.status())) {
    return WithContext(chat_template.status(),
                       "the model's chat template is unusable (--chat-template gives another)");
  }
  return text;
}

}  // namespace

TextCache::TextCache(std::string template_override)
    : template_override_(std::move(template_override)) {}

TextCache::Entries TextCache::Held() const {
  const std::lock_guard lock(entries_mutex_);
  Entries held;
  for (const auto& [fingerprint, entry] : entries_) {
    if (auto text = entry.lock()) held.emplace(fingerprint, std::move(text));
  }
  return held;
}

absl::StatusOr<std::shared_ptr<const ModelText>> TextCache::Load(const std::string& fingerprint,
                                                                 const TextAssets& files) {
  const std::lock_guard one_load_at_a_time(load_mutex_);
  if (const Entries held = Held(); held.contains(fingerprint)) return held.at(fingerprint);
  ASSIGN_OR_RETURN(std::shared_ptr<const ModelText> text, LoadText(files, template_override_));
  const std::lock_guard lock(entries_mutex_);
  std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
  entries_[fingerprint] = text;
  return text;
}

}  // namespace sluice
