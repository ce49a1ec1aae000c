#include "engine/grammar/value_shape.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/base/status.h"

namespace sluice {
namespace {

constexpr unsigned kNumber = ValueShape::kInteger | ValueShape::kFraction;

unsigned TypesNamed(const Json& name) {
  if (name == "null") return ValueShape::kNull;
  if (name == "boolean") return ValueShape::kBoolean;
  if (name == "integer") return ValueShape::kInteger;
  if (name == "number") return kNumber;
  if (name == "string") return ValueShape::kString;
  if (name == "array") return ValueShape::kArray;
  return name == "object" ? unsigned{ValueShape::kObject} : 0;
}

absl::Status ReadTypes(const Json& part, const SchemaDocument& document, ValueShape& shape) {
  const Json* names = FindMember(part, "type");
  if (names == nullptr) return absl::OkStatus();
  unsigned types = 0;
  for (const Json& name : *names) {  // A lone string is a range of one.
    if (TypesNamed(name) == 0) {
      return document.Refusal(part, "type",
                              "must be null, boolean, integer, number, string, array or object");
    }
    types |= TypesNamed(name);
  }
  shape.valid_types &= types;
  return absl::OkStatus();
}

// The types that the keywords speak of.
unsigned ImpliedTypes(const ValueShape& shape) {
  const auto if_any = [&](unsigned types, std::initializer_list<std::string_view> keywords) {
    const auto present = [&](std::string_view keyword) {
      return shape.PartWith(keyword) != nullptr;
    };
    return std::ranges::any_of(keywords, present) ? types : 0;
  };
  return if_any(kNumber,
                {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}) |
         if_any(ValueShape::kString, {"minLength", "maxLength", "pattern", "format"}) |
         if_any(ValueShape::kArray,
                {"items", "prefixItems", "minItems", "maxItems", "uniqueItems"}) |
         if_any(ValueShape::kObject,
                {"properties", "required", "additionalProperties", "patternProperties",
                 "propertyNames", "minProperties", "maxProperties"});
}

void KeepValues(std::vector<const Json*> listed, Effort& effort, ValueShape& shape) {
  if (shape.values && effort.Spend(std::ssize(listed) * std::ssize(*shape.values))) {
    std::erase_if(listed, [&](const Json* value) {
      return std::ranges::none_of(
          *shape.values, [&](const Json* kept) { return SameValue(*kept, *value, effort); });
    });
  }
  shape.values = std::move(listed);
}

void ReadValues(const Json& part, Effort& effort, ValueShape& shape) {
  if (part.contains("const")) KeepValues({&part["const"]}, effort, shape);
  if (const Json* values = FindMember(part, "enum")) {
    std::vector<const Json*> listed;
    for (const Json& value : *values) listed.push_back(&value);
    effort.Spend(10 * std::ssize(listed));
    KeepValues(std::move(listed), effort, shape);
  }
}

void ReadCounts(const Json& part, const std::string& noun, CountRange& range) {
  const auto count = [](const Json& value) {
    return static_cast<int>(std::min<double>(value.get<double>(), kUnbounded));
  };
  if (const Json* least = FindMember(part, "min" + noun))
    range.least = std::max(range.least, count(*least));
  if (const Json* most = FindMember(part, "max" + noun))
    range.most = std::min(range.most, count(*most));
}

void ReadNumberLimits(const Json& part, NumberLimits& limits) {
  for (const bool lower : {true, false}) {
    const Json* plain = FindMember(part, lower ? "minimum" : "maximum");
    const Json* exclusive = FindMember(part, lower ? "exclusiveMinimum" : "exclusiveMaximum");
    // In draft 4 it is a flag on the other.
    const bool flagged = exclusive != nullptr && *exclusive == true;
    if (plain != nullptr) limits.bounds.push_back({plain, lower, flagged});
    if (exclusive != nullptr && exclusive->is_number())
      limits.bounds.push_back({exclusive, lower, true});
  }
  if (const Json* step = FindMember(part, "multipleOf"))
    limits.multiples_of.push_back(step->get<int>());
}

// Before draft 2020-12, a list in `items` did the work of prefixItems.
void ReadItems(const Json& part, Effort& effort, ValueShape& shape) {
  const Json* first = FindMember(part, "prefixItems");
  const Json* others = FindMember(part, "items");
  if (others != nullptr && others->is_array()) {
    first = std::exchange(others, FindMember(part, "additionalItems"));
  }
  const size_t listed = first != nullptr ? first->size() : 0;
  const size_t steps = listed * (10 + shape.other_items.size()) + 10 * shape.first_items.size();
  if (!effort.Spend(static_cast<int64_t>(steps))) return;
  if (listed > shape.first_items.size()) shape.first_items.resize(listed, shape.other_items);
  for (size_t i = 0; i < shape.first_items.size(); ++i) {
    if (const Json* schema = i < listed ? &(*first)[i] : others)
      shape.first_items[i].push_back(schema);
  }
  if (others != nullptr) shape.other_items.push_back(others);
  const Json* unique = FindMember(part, "uniqueItems");
  shape.unique_items |= unique != nullptr && *unique == true;
}

void NameProperties(Effort& effort, ValueShape& shape) {
  std::map<std::string, size_t> places;
  const auto named = [&](const std::string& name) -> ValueShape::Property& {
    effort.Spend(50 + std::ssize(name));
    const auto [place, is_new] = places.try_emplace(name, places.size());
    if (is_new) shape.properties.push_back({name});
    return shape.properties[place->second];
  };
  for (const Json* part : shape.parts) {
    const Json* declared = FindMember(*part, "properties");
    if (declared == nullptr || effort.exhausted()) continue;
    for (const auto& member : declared->items()) named(member.key());
  }
  for (const Json* part : shape.parts) {
    const Json* required = FindMember(*part, "required");
    if (required == nullptr || effort.exhausted()) continue;
    for (const Json& name : *required) named(name.get<std::string>()).required = true;
  }
}

// With patternProperties, other keys are written only if they match its first pattern.
void ReadProperties(const Json& part, Effort& effort, ValueShape& shape) {
  const Json* declared = FindMember(part, "properties");
  const Json* others = FindMember(part, "additionalProperties");
  const Json* patterned = FindMember(part, "patternProperties");
  if (patterned != nullptr && !patterned->empty()) others = nullptr;
  std::map<std::string_view, const Json*> own;  // NameProperties has paid for these.
  if (declared != nullptr) {
    for (const auto& [name, schema] : declared->get_ref<const Json::object_t&>())
      own[name] = &schema;
  }
  for (ValueShape::Property& property : shape.properties) {
    if (!effort.Spend(own.empty() ? 1 : 10)) return;
    const auto found = own.find(property.name);
    if (const Json* schema = found != own.end() ? found->second : others) {
      property.schemas.push_back(schema);
    }
  }
  if (patterned != nullptr && !patterned->empty()) others = &patterned->front();
  if (others != nullptr) shape.other_properties.push_back(others);
}

}  // namespace

bool SameValue(const Json& left, const Json& right, Effort& effort) {
  const auto same_text = [&](const std::string& ours, const std::string& theirs) {
    return ours.size() == theirs.size() && effort.Spend(std::ssize(ours) / 100) && ours == theirs;
  };
  if (left.type() != right.type() || (left.is_primitive() && !left.is_string()))
    return left == right;
  if (left.is_string()) {
    return same_text(left.get_ref<const std::string&>(), right.get_ref<const std::string&>());
  }
  if (left.size() != right.size()) return false;
  for (auto ours = left.begin(), theirs = right.begin(); ours != left.end(); ++ours, ++theirs) {
    if (!effort.Spend(5) || (left.is_object() && !same_text(ours.key(), theirs.key())) ||
        !SameValue(*ours, *theirs, effort)) {
      return false;
    }
  }
  return true;
}

absl::StatusOr<ValueShape> ValueShape::Of(const Schemas& parts, SchemaDocument& document) {
  ValueShape shape = {.parts = parts};
  Effort& effort = document.effort();
  NameProperties(effort, shape);
  for (const Json* part : parts) {
    if (!effort.Spend(200 + 40 * std::ssize(*part))) return shape;
    RETURN_IF_ERROR(ReadTypes(*part, document, shape));
    ReadValues(*part, effort, shape);
    ReadNumberLimits(*part, shape.numbers);
    ReadCounts(*part, "Length", shape.length);
    ReadCounts(*part, "Items", shape.item_count);
    ReadCounts(*part, "Properties", shape.property_count);
    ReadItems(*part, effort, shape);
    ReadProperties(*part, effort, shape);
  }
  shape.has_other_properties =
      (shape.PartWith("properties") == nullptr || !shape.other_properties.empty()) &&
      std::ranges::none_of(shape.other_properties, [](const Json* each) { return *each == false; });

  shape.types = shape.valid_types;
  if (shape.values) {
    unsigned listed = 0;
    for (const Json* value : *shape.values) listed |= TypeOf(*value);
    shape.types = shape.valid_types &= listed;
  } else if (const unsigned implied = ImpliedTypes(shape);
             implied != 0 && !shape.PartWith("type")) {
    shape.types = implied;
  }
  return shape;
}

ValueShape::Type ValueShape::TypeOf(const Json& value) {
  if (value.is_number()) {
    return value.get<double>() == std::floor(value.get<double>()) ? kInteger : kFraction;
  }
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_null() ? kNull : kBoolean;
}

const Json* ValueShape::PartWith(std::string_view keyword) const {
  const auto found = std::ranges::find_if(
      parts, [&](const Json* part) { return FindMember(*part, keyword) != nullptr; });
  return found == parts.end() ? nullptr : *found;
}

const ValueShape::Property* ValueShape::FindProperty(const std::string& name) const {
  const auto found = std::ranges::find(properties, name, &Property::name);
  return found == properties.end() ? nullptr : &*found;
}

}  // namespace sluice
