#pragma once

#include <string_view>
#include <utility>

#include "router/chat/jinja/context.h"
#include "router/chat/jinja/value.h"

namespace sluice::jinja {

// The `loop` variable.
class Loop : public Object {
 public:
  explicit Loop(Items items) : items_(std::move(items)) {}

  size_t size() const { return items_.size(); }
  size_t index() const { return index_; }
  // Makes the item at `index` the present one, and returns it.
  const Value& MoveTo(size_t index) { return items_[index_ = index]; }
  // Whether `values` differ from those of the last call.
  bool Changed(const Value& values) { return std::exchange(last_values_, values) != values; }

  std::string_view type_name() const override { return "loop"; }
  Value Attribute(const Value& name, Context& context) override;

 private:
  Items items_;
  size_t index_ = 0;
  Value last_values_;
};

}  // namespace sluice::jinja
