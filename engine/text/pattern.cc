#include "engine/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include "engine/base/check.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/text/pattern_syntax.h"

namespace sluice {
namespace {

// A sound pattern may step back over a whole run of spaces a few times, so the limit on
// backtracking has to grow with the text.
constexpr uint64_t kBaseMatchLimit = 10'000'000;
constexpr uint64_t kMatchLimitPerByte = 16;

// A repeated group takes stack for each repeat. Pages are touched only as needed.
constexpr size_t kInitialStackBytes = 32 << 10;
constexpr size_t kMaxStackBytes = 64 << 20;

// What one thread needs to run any pattern.
struct Scratch {
  Scratch() {
    SLUICE_CHECK(data != nullptr && context != nullptr);
    pcre2_jit_stack_assign(context, nullptr, stack);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    pcre2_jit_stack_free(stack);
    pcre2_match_context_free(context);
    pcre2_match_data_free(data);
  }

  pcre2_match_data* data = pcre2_match_data_create(1, nullptr);
  pcre2_match_context* context = pcre2_match_context_create(nullptr);
  pcre2_jit_stack* stack = pcre2_jit_stack_create(kInitialStackBytes, kMaxStackBytes, nullptr);
};

std::string ErrorText(int code) {
  PCRE2_UCHAR text[256] = {};
  pcre2_get_error_message(code, text, sizeof(text));
  return reinterpret_cast<const char*>(text);
}

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

Pattern::Pattern(pcre2_code* code) : code_(code, pcre2_code_free) {}

absl::StatusOr<Pattern> Pattern::Compile(std::string_view pattern) {
  if (pattern.size() > kMaxTokenizerPatternBytes) {
    return InvalidArgument("a pattern of ", pattern.size(), " bytes exceeds the limit of ",
                           kMaxTokenizerPatternBytes);
  }
  ASSIGN_OR_RETURN(const std::string translated, OnigurumaToPcre2(pattern));
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* code = pcre2_compile(Units(translated), translated.size(),
                                   PCRE2_UTF | PCRE2_MULTILINE, &error, &error_offset, nullptr);
  if (code == nullptr) {
    return InvalidArgument("the pattern \"", pattern, "\" is not valid: ", ErrorText(error));
  }
  // Where executable memory is forbidden this fails, and pcre2_match interprets the pattern.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return Pattern(code);
}

absl::StatusOr<std::optional<Pattern::Match>> Pattern::Find(std::string_view text,
                                                            size_t from) const {
  thread_local Scratch scratch;
  const uint64_t limit = kBaseMatchLimit + kMatchLimitPerByte * text.size();
  pcre2_set_match_limit(scratch.context, std::min<uint64_t>(limit, UINT32_MAX));
  const int result = pcre2_match(code_.get(), Units(text), text.size(), from, PCRE2_NO_UTF_CHECK,
                                 scratch.data, scratch.context);
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    return InvalidArgument("the tokenizer's pattern cannot split this text: ", ErrorText(result));
  }
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(scratch.data);
  return Match{bounds[0], bounds[1]};
}

}  // namespace sluice
