#include "engine/grammar/one_of.h"

#include <algorithm>

#include "engine/base/status.h"

namespace sluice {

absl::Status OneOfSeparator::Separate(const SchemaBranch::Choice& choice, ValueShape& shape) {
  for (const Json& option : (*choice.owner)["oneOf"]) {
    if (&option == choice.option) continue;
    if (!document_.effort().Spend(20)) break;
    ASSIGN_OR_RETURN(const std::vector<ValueShape>* rivals, ShapesOf({&option}));
    for (const ValueShape& rival : *rivals) {
      if (DiffersInTypeOrValue(shape, rival)) continue;
      ASSIGN_OR_RETURN(const bool separate, SeparateObjects(shape, rival));
      if (separate || document_.effort().exhausted()) continue;
      return document_.Refusal(*choice.owner, "oneOf",
                               "is supported only where the options differ in type, in a constant "
                               "or in a required property. Use anyOf");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<const std::vector<ValueShape>*> OneOfSeparator::ShapesOf(const Schemas& schemas) {
  const auto [entry, is_new] = shapes_.try_emplace(schemas);
  if (is_new) {
    ASSIGN_OR_RETURN(const std::vector<SchemaBranch> branches, document_.Branches(schemas));
    for (const SchemaBranch& branch : branches) {
      ASSIGN_OR_RETURN(entry->second.emplace_back(), ValueShape::Of(branch.parts, document_));
    }
  }
  return &entry->second;
}

bool OneOfSeparator::DiffersInTypeOrValue(const ValueShape& written, const ValueShape& rival) {
  if (!document_.effort().Spend(1) || (written.types & rival.valid_types) == 0) return true;
  if (!written.values || !rival.values) return false;
  if (!document_.effort().Spend(std::ssize(*written.values) * std::ssize(*rival.values)))
    return true;
  return std::ranges::none_of(*written.values, [&](const Json* ours) {
    // Json's equality depends on the order of keys, and a validator's does not.
    return std::ranges::any_of(*rival.values, [&](const Json* theirs) {
      return (ours->is_structured() && theirs->is_structured()) ||
             SameValue(*ours, *theirs, document_.effort());
    });
  });
}

absl::StatusOr<bool> OneOfSeparator::Discriminates(const ValueShape::Property& property,
                                                   const ValueShape& rival) {
  const ValueShape::Property* other = rival.FindProperty(property.name);
  if (property.omitted || other == nullptr) return false;
  ASSIGN_OR_RETURN(const std::vector<ValueShape>* ours, ShapesOf(property.schemas));
  ASSIGN_OR_RETURN(const std::vector<ValueShape>* theirs, ShapesOf(other->schemas));
  return !ours->empty() && std::ranges::all_of(*ours, [&](const ValueShape& value) {
    return std::ranges::all_of(
        *theirs, [&](const ValueShape& each) { return DiffersInTypeOrValue(value, each); });
  });
}

absl::StatusOr<bool> OneOfSeparator::SeparateObjects(ValueShape& written, const ValueShape& rival) {
  if (written.values || (written.types & rival.valid_types) != ValueShape::kObject) return false;
  const int64_t pairs = (std::ssize(written.properties) + 20) * (std::ssize(rival.properties) + 20);
  if (!document_.effort().Spend(pairs)) return false;
  // Pydantic does not require a discriminator that has a default.
  for (const bool required : {true, false}) {
    for (ValueShape::Property& property : written.properties) {
      if (property.required != required) continue;
      ASSIGN_OR_RETURN(const bool discriminates, Discriminates(property, rival));
      if (!discriminates) continue;
      property.required = true;
      return true;
    }
  }
  for (const ValueShape::Property& needed : rival.properties) {
    if (!needed.required || written.FindProperty(needed.name) != nullptr) continue;
    written.properties.push_back({.name = needed.name, .omitted = true});
    return true;
  }
  for (ValueShape::Property& property : written.properties) {
    const ValueShape::Property* needed = rival.FindProperty(property.name);
    if (property.required || needed == nullptr || !needed->required) continue;
    property.omitted = true;
    return true;
  }
  return false;
}

}  // namespace sluice
