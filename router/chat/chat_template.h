#pragma once

#include <cstddef>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/base/json.h"
#include "engine/base/limits.h"
#include "engine/text/marked_text.h"
#include "router/chat/traits.h"

namespace sluice {

// What a chat request gives the template, shaped as an OpenAI client sends it.
struct ChatInput {
  Json messages;
  Json tools;            // A list, or null.
  Json documents;        // A list, or null.
  Json extra_variables;  // The request's chat_template_kwargs: an object, or null.
  bool add_generation_prompt = true;
  // Ends the prompt inside the last message. Needs add_generation_prompt to be false.
  bool continue_final_message = false;
  std::optional<std::time_t> now;  // For templates that print the date. By default, the present.
  std::optional<std::string> reasoning_effort;  // "none" also turns enable_thinking off.
  size_t most_steps = kMaxTemplateSteps;
};

// A model's Jinja chat template, rendered as transformers renders it. Immutable and thread-safe.
class ChatTemplate {
 public:
  // `template_override` is chat_template.jinja or the file of --chat-template. Where it is empty,
  // the config's own template or list of named templates is used. Either argument may be empty.
  // NotFound if there is no template; InvalidArgument, with a line number, if it is malformed.
  static absl::StatusOr<std::shared_ptr<const ChatTemplate>> Create(
      std::string_view tokenizer_config_json, std::string_view template_override);

  ChatTemplate(const ChatTemplate&) = delete;
  ChatTemplate& operator=(const ChatTemplate&) = delete;
  ~ChatTemplate();

  // The prompt, to be tokenized without adding special tokens. All text that came from `input`,
  // except the standard role names, is marked plain. Errors are InvalidArgument and name the field
  // at fault, or carry the template's own message, or name the limit that was passed.
  absl::StatusOr<MarkedText> Render(const ChatInput& input) const;

  // The default template's text.
  const std::string& source() const;

  const TemplateTraits& traits() const { return traits_; }

  // Whether `role` is a standard one, or the template names it.
  bool KnowsRole(std::string_view role) const;

 private:
  struct Parts;

  explicit ChatTemplate(std::unique_ptr<const Parts> parts);

  const std::unique_ptr<const Parts> parts_;
  const TemplateTraits traits_;
};

}  // namespace sluice
