#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/grammar/automaton.h"
#include "engine/grammar/json_numbers.h"
#include "engine/grammar/schema_document.h"

namespace sluice {

// Json's equality, for which the order of keys counts. The caller pays the first step.
bool SameValue(const Json& left, const Json& right, Effort& effort);

// What the parts of one SchemaBranch ask of a value, taken together.
struct ValueShape {
  // A number is kInteger or kFraction.
  enum Type : unsigned {
    kNull = 1,
    kBoolean = 2,
    kInteger = 4,
    kFraction = 8,
    kString = 16,
    kArray = 32,
    kObject = 64,
    kAnyType = 127,
  };

  struct Property {
    std::string name;
    Schemas schemas;
    bool required = false;
    bool omitted = false;  // It is never written.
  };

  static absl::StatusOr<ValueShape> Of(const Schemas& parts, SchemaDocument& document);
  static Type TypeOf(const Json& value);

  // The first part that has `keyword`, or null.
  const Json* PartWith(std::string_view keyword) const;
  const Property* FindProperty(const std::string& name) const;

  Schemas parts;
  unsigned valid_types = kAnyType;
  // Those of them that answers have: {"properties": ...} without a type still means an object.
  unsigned types = kAnyType;
  std::optional<std::vector<const Json*>> values;  // From enum and const.

  NumberLimits numbers;
  CountRange length;

  std::vector<Schemas> first_items;
  Schemas other_items;
  CountRange item_count;
  bool unique_items = false;

  std::vector<Property> properties;  // Those that some part names, in order.
  bool has_other_properties = true;  // In answers, which get none unless the schema expects them.
  Schemas other_properties;
  CountRange property_count;
};

}  // namespace sluice
