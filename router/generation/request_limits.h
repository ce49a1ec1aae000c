// The limits on a request's size, whichever way it came. An error starts with the field at fault.
#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "router/generation/request.h"
#include "router/generation/valid_request.h"

namespace sluice {

// "`field` holds `count` `unit`, but the limit is `limit`."
absl::Status CheckCount(std::string_view field, size_t count, std::string_view unit, size_t limit);

// Without parsing it. Exact for valid JSON.
size_t CountJsonValues(std::string_view json);

// What can be told before any text is tokenized.
absl::Status CheckSizes(const GenerationRequest& request);

// About how much of the request is copied for one choice.
size_t BytesOfChoice(const ValidRequest& request, int index);

absl::Status CheckSizesOfChoices(const ValidRequest& request);

}  // namespace sluice
