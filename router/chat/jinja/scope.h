#pragma once

#include <memory>
#include <utility>

#include "router/chat/jinja/value.h"

namespace sluice::jinja {

// The variables of the template, of one turn of a loop, of a macro call or of a block. Owned by a
// shared_ptr, so that a macro can tell whether the scope that defined it has ended.
class Scope : public std::enable_shared_from_this<Scope> {
 public:
  // `parent` may be null. Otherwise it must outlive this.
  explicit Scope(const Scope* parent, Dict variables = {})
      : parent_(parent), variables_(std::move(variables)) {}

  std::shared_ptr<Scope> NewChild() const { return std::make_shared<Scope>(this); }

  void Set(const Value& name, Value value) { variables_.Set(name, std::move(value)); }

  // Looks outward from this scope. Null if none has `name`.
  const Value* Find(const Value& name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
      if (const Value* value = scope->variables_.Find(name)) return value;
    }
    return nullptr;
  }

 private:
  const Scope* parent_;
  Dict variables_;
};

}  // namespace sluice::jinja
