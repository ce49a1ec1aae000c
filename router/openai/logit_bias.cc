#include "router/openai/logit_bias.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "engine/base/limits.h"
#include "router/excerpt.h"
#include "router/generation/request_limits.h"
#include "router/openai/fields.h"
#include "router/openai/unsupported.h"

namespace sluice {
namespace {

constexpr double kLargestAmount = 1e9;

// Errors here start with the rest of the field's path, which is put together only for them.
absl::Status ReadAmount(const Json& amount, std::string_view path, BiasEntry& entry) {
  if (amount.is_number()) {
    entry.amount = std::clamp(amount.get<double>(), -kLargestAmount, kLargestAmount);
  } else if (amount != false) {
    return WrongType(path, "a number or false", amount);
  }
  return absl::OkStatus();
}

absl::Status ReadMember(const std::string& key, const Json& amount, BiasEntry& entry) {
  if (int64_t id = 0; absl::SimpleAtoi(key, &id)) {
    RETURN_IF_ERROR(ReadValue(Json(id), "'s key", entry.tokens.emplace<TokenId>()));
  } else {
    entry.tokens = key;
  }
  return ReadAmount(amount, "", entry);
}

absl::Status ReadPair(const Json& pair, BiasEntry& entry) {
  if (!pair.is_array() || pair.size() != 2) {
    return WrongType("", "a pair, as in [15043, -1.5]", pair);
  }
  RETURN_IF_ERROR(pair[0].is_string()
                      ? ReadValue(pair[0], "[0]", entry.tokens.emplace<std::string>())
                      : ReadValue(pair[0], "[0]", entry.tokens.emplace<TokenId>()));
  return ReadAmount(pair[1], "[1]", entry);
}

}  // namespace

absl::StatusOr<std::vector<BiasEntry>> ReadLogitBias(const Json* given) {
  std::vector<BiasEntry> entries;
  if (IsEmpty(given)) return entries;
  if (!given->is_structured()) return WrongType("logit_bias", "an object of token ids", *given);
  RETURN_IF_ERROR(CheckCount("logit_bias", given->size(), "entries", kMaxLogitBiasEntries));
  for (const auto& item : given->items()) {
    BiasEntry& entry = entries.emplace_back();
    const absl::Status status = given->is_object() ? ReadMember(item.key(), item.value(), entry)
                                                   : ReadPair(item.value(), entry);
    if (status.ok()) continue;
    return InvalidArgument("logit_bias[", Excerpt(item.key()), "]", status.message());
  }
  return entries;
}

}  // namespace sluice
