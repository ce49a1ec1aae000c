#pragma once

#include "absl/status/status.h"
#include "engine/schedule/request.h"

namespace sluice {

// Whether a model of this size can take the request. An error starts with the field at fault.
absl::Status CheckRequest(const Request& request, int vocab_size, int max_model_len);

}  // namespace sluice
