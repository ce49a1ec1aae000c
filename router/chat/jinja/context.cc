#include "router/chat/jinja/context.h"

#include "engine/base/limits.h"
#include "engine/base/status.h"

namespace sluice::jinja {

absl::Status Object::SetAttribute(const Value& /*name*/, const Value& /*value*/) {
  return Value::Reference(*this).Unsupported("is not a namespace");
}

Result Object::Invoke(const Arguments& /*arguments*/, Context& /*context*/) {
  return Value::Reference(*this).Unsupported("is not callable");
}

absl::Status Context::OutOfSteps() const {
  return InvalidArgument("rendering takes more than the limit of ", most_steps_, " steps");
}

absl::Status CheckExtent(Extent extent) {
  if (extent.bytes > kMaxTemplateValueBytes) {
    return InvalidArgument("the output or a value is larger than the limit of ",
                           kMaxTemplateValueBytes >> 20, " MiB");
  }
  if (extent.depth > kMaxTemplateValueDepth) {
    return InvalidArgument("a value is nested deeper than the limit of ", kMaxTemplateValueDepth,
                           " levels");
  }
  return absl::OkStatus();
}

}  // namespace sluice::jinja
