// Checks on a request's fields, for the router, engine and SDK. An error starts with `field`.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "engine/base/sampling_params.h"
#include "engine/base/status.h"

namespace sluice {

// An absent value passes.
inline absl::Status CheckRange(std::string_view field, std::optional<int> value, int lowest,
                               int highest) {
  if (!value || (*value >= lowest && *value <= highest)) return absl::OkStatus();
  return InvalidArgument(field, " must be from ", lowest, " to ", highest, ", but is ", *value,
                         ".");
}

inline absl::Status CheckIds(const char* field, std::span<const TokenId> ids, int vocab_size) {
  for (const TokenId id : ids) RETURN_IF_ERROR(ValidateTokenId(field, id, vocab_size));
  return absl::OkStatus();
}

}  // namespace sluice
