// The limits on a request's size, whichever way it came. An error starts with the field at fault.
#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "router/generation/request.h"
#include "router/generation/valid_request.h"

namespace sluice {

// A parsed value takes up to thirty times the bytes that spell it.
inline constexpr size_t kMaxJsonValues = 1 << 22;

// Each choice has a copy of these, so they are counted once for each.
inline constexpr size_t kMaxPromptTokensOfChoices = 1 << 24;
inline constexpr size_t kMaxLogitBiasEntriesOfChoices = 1 << 20;
inline constexpr size_t kMaxStopBytesOfChoices = 1 << 20;
inline constexpr size_t kMaxGrammarBytesOfChoices = 64 << 20;
inline constexpr size_t kMaxEchoedLogprobs = 1 << 23;  // Alternatives included.

// Of the tokenizing routes, whose replies can be many times as large as their requests.
inline constexpr size_t kMaxSpelledTokens = 1 << 22;
inline constexpr size_t kMaxDetokenizedBytes = 32 << 20;

// "`field` holds `count` `unit`, but the limit is `limit`."
absl::Status CheckCount(std::string_view field, size_t count, std::string_view unit, size_t limit);

absl::Status CheckRange(std::string_view field, int value, int lowest, int highest);

// Without parsing it. Exact for valid JSON.
size_t CountJsonValues(std::string_view json);

// What can be told before any text is tokenized.
absl::Status CheckSizes(const GenerationRequest& request);

absl::Status CheckSizesOfChoices(const ValidRequest& request);

}  // namespace sluice
