// The values that a template computes with. They behave as Python's do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "router/chat/jinja/text.h"

namespace sluice::jinja {

class Dict;
class Object;
class Value;

using Items = std::vector<Value>;
using Result = absl::StatusOr<Value>;

// How big a value is, with all that it holds.
struct Extent {
  size_t bytes = 0;
  int depth = 0;

  void Include(const Value& item);
};

// Immutable and cheap to copy. An accessor may be called only for the kind that it belongs to.
class Value {
 public:
  enum class Kind {
    kUndefined,
    kNone,
    kBool,
    kInt,
    kFloat,
    kString,
    kList,
    kTuple,
    kGenerator,  // What filters such as `select` give: a list that is true even when empty.
    kDict,
    kObject,
  };

  Value() = default;  // Undefined.
  // Undefined, and able to say in an error which variable, attribute or key was looked for.
  static Value Missing(const Value& name);
  static Value None();
  static Value Bool(bool value);
  static Value Int(int64_t value);
  // One past the range of Int computes as a float but prints exactly.
  static Value Unsigned(uint64_t value);
  static Value Float(double value);
  static Value String(Text text);
  static Value String(std::string_view bytes, Origin origin = Origin::kTemplate);
  static Value Sequence(Kind kind, Items items);
  static Value List(Items items) { return Sequence(Kind::kList, std::move(items)); }
  static Value Tuple(Items items) { return Sequence(Kind::kTuple, std::move(items)); }
  static Value Generator(Items items) { return Sequence(Kind::kGenerator, std::move(items)); }
  static Value Mapping(Dict dict);
  // Does not own `object`; see Context::New.
  static Value Reference(Object& object);

  Kind kind() const { return kind_; }
  bool is_undefined() const { return kind_ == Kind::kUndefined; }
  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_integral() const { return kind_ == Kind::kBool || kind_ == Kind::kInt; }
  bool is_number() const { return is_integral() || kind_ == Kind::kFloat; }
  bool is_string() const { return kind_ == Kind::kString; }
  bool has_items() const { return kind_ >= Kind::kList && kind_ <= Kind::kGenerator; }
  bool is_dict() const { return kind_ == Kind::kDict; }
  bool is_object() const { return kind_ == Kind::kObject; }

  int64_t integer() const { return integer_; }
  double number() const;
  // Null unless this came from Unsigned and does not fit an Int.
  const Text* exact_digits() const { return static_cast<const Text*>(data_.get()); }
  const Text& text() const { return *static_cast<const Text*>(data_.get()); }
  std::string_view bytes() const { return text().bytes(); }
  const Items& items() const;
  const Dict& dict() const { return *static_cast<const Dict*>(data_.get()); }
  Object& object() const { return *static_cast<Object*>(data_.get()); }

  bool truthy() const;
  Extent extent() const;
  std::string_view type_name() const;

  // The error for an operation that this value does not support: "'int' object " + `complaint`,
  // or "'name' is undefined".
  absl::Status Unsupported(std::string_view complaint) const;

 private:
  Value(Kind kind, int64_t integer, std::shared_ptr<void> data = nullptr)
      : kind_(kind), integer_(integer), data_(std::move(data)) {}

  Kind kind_ = Kind::kUndefined;
  int64_t integer_ = 0;  // Also the bits of a float.
  std::shared_ptr<void> data_;
};

// Python's ==. Origins play no part.
bool operator==(const Value& a, const Value& b);

// Fails for what Python refuses as a key: a list or dict, or a tuple that holds one.
absl::Status CheckHashable(const Value& key);

// Keeps its keys in the order of insertion.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  const Value* Find(const Value& key) const;
  void Set(Value key, Value value);

  const std::vector<Entry>& entries() const { return entries_; }
  size_t size() const { return entries_.size(); }
  Extent extent() const { return extent_; }

 private:
  size_t IndexOf(const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t> index_;  // From hash to entry; empty in a small dict.
  Extent extent_;
};

}  // namespace sluice::jinja
