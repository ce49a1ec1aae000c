// Python's two ways to fill in a format string.
#pragma once

#include "absl/status/statusor.h"
#include "router/chat/jinja/context.h"
#include "router/chat/jinja/value.h"

namespace sluice::jinja {

// `format % values`, where `values` is a tuple, a dict for "%(name)s", or a single value.
absl::StatusOr<Text> PercentFormat(const Text& format, const Value& values, Context& context);

// `format.format(...)`, with fields of the form {name!conversion:specification}.
absl::StatusOr<Text> BraceFormat(const Text& format, const Arguments& arguments, Context& context);

}  // namespace sluice::jinja
