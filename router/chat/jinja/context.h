#pragma once

#include <ctime>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/base/limits.h"
#include "router/chat/jinja/value.h"

namespace sluice::jinja {

// What counts toward kMaxTemplateSteps: bytes of a string, and a small string, tuple or object.
inline constexpr size_t kBytesPerStep = 32;
inline constexpr size_t kStepsPerAllocation = 4;

class Context;

struct Arguments {
  Items positional;
  Dict keywords;
};

// A value with an identity: a namespace, a loop, or something to call.
class Object {
 public:
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual Value Attribute(const Value& name, Context& /*context*/) { return Value::Missing(name); }
  virtual absl::Status SetAttribute(const Value& name, const Value& value);
  virtual bool callable() const { return false; }
  virtual Result Invoke(const Arguments& arguments, Context& context);
};

// What one rendering has used of its limits, and the objects that it has made.
class Context {
 public:
  Context(std::time_t now, size_t most_steps) : now_(now), most_steps_(most_steps) {}

  std::time_t now() const { return now_; }

  // Each fails once `most_steps` have been spent in all.
  absl::Status Spend(size_t steps) {
    steps_ += steps;
    return steps_ <= most_steps_ ? absl::OkStatus() : OutOfSteps();
  }
  absl::Status SpendBytes(size_t bytes) { return Spend(1 + bytes / kBytesPerStep); }
  // For work that reads or writes all of `value`.
  absl::Status SpendOn(const Value& value) { return SpendBytes(value.extent().bytes); }

  // Objects live as long as the context, so those that refer to each other neither leak nor are
  // destroyed by recursion.
  template <typename T, typename... Parameters>
  T& New(Parameters&&... parameters) {
    steps_ += kStepsPerAllocation;
    objects_.push_back(std::make_unique<T>(std::forward<Parameters>(parameters)...));
    return static_cast<T&>(*objects_.back());
  }

 private:
  absl::Status OutOfSteps() const;

  std::time_t now_;
  size_t most_steps_;
  size_t steps_ = 0;
  std::vector<std::unique_ptr<Object>> objects_;
};

// Fails if a value of this extent would pass kMaxTemplateValueBytes or kMaxTemplateValueDepth.
absl::Status CheckExtent(Extent extent);

}  // namespace sluice::jinja
