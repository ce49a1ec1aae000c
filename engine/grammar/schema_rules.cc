#include "engine/grammar/schema_rules.h"

#include <algorithm>
#include <deque>
#include <set>

#include "absl/strings/str_cat.h"
#include "engine/base/status.h"
#include "engine/grammar/automaton_rules.h"
#include "engine/grammar/json_syntax.h"
#include "engine/grammar/one_of.h"
#include "engine/grammar/regex.h"
#include "engine/grammar/string_formats.h"
#include "engine/text/utf8.h"

namespace sluice {
namespace {

// Each counted entry of a list takes a rule. A higher maximum is taken to be this.
constexpr int kMostCountedEntries = 1024;

// Makes a rule for each set of subschemas that some value must satisfy together. A queue in place
// of recursion lets references nest as they like.
class SchemaWriter {
 public:
  SchemaWriter(const Json& root, RuleSet& rules)
      : root_(root), rules_(rules), effort_(rules.effort()), document_(root, effort_) {}

  absl::StatusOr<Symbol> Write() {
    Symbol start = RuleFor({&root_});
    for (; !pending_.empty() && !effort_.exhausted(); pending_.pop_front()) {
      const auto& [schemas, rule] = pending_.front();
      ASSIGN_OR_RETURN(const std::vector<ValueShape> shapes, ShapesOf(schemas));
      for (const ValueShape& shape : shapes) RETURN_IF_ERROR(Define(shape, rule));
    }
    return start;
  }

 private:
  Symbol RuleFor(const Schemas& schemas) {
    if (!effort_.Spend(std::ssize(schemas) * std::ssize(schemas) / 10)) return {};
    Schemas distinct;
    for (const Json* schema : schemas) {
      if (*schema != true && std::ranges::count(distinct, schema) == 0) distinct.push_back(schema);
    }
    const auto [entry, is_new] = rule_for_.try_emplace(distinct);
    if (is_new) pending_.emplace_back(distinct, entry->second = rules_.NewRule(AfterJsonValue()));
    return entry->second;
  }

  absl::StatusOr<std::vector<ValueShape>> ShapesOf(const Schemas& schemas) {
    ASSIGN_OR_RETURN(const std::vector<SchemaBranch> branches, document_.Branches(schemas));
    std::vector<ValueShape> shapes;
    for (const SchemaBranch& branch : branches) {
      if (effort_.exhausted()) break;
      ValueShape& shape = shapes.emplace_back();
      ASSIGN_OR_RETURN(shape, ValueShape::Of(branch.parts, document_));
      for (const auto& choice : branch.choices) RETURN_IF_ERROR(separator_.Separate(choice, shape));
    }
    return shapes;
  }

  absl::Status Define(const ValueShape& shape, const Symbol& rule) {
    if (effort_.exhausted()) return absl::OkStatus();
    if (shape.values) {
      ASSIGN_OR_RETURN(const std::vector<const Json*> values, ValuesOf(shape));
      for (size_t i = 0; i < values.size() && !effort_.exhausted(); ++i) {
        rules_.Add(rule, {Symbol::Text(DumpJson(*values[i]))});
      }
      return absl::OkStatus();
    }
    if (shape.types & ValueShape::kNull) rules_.Add(rule, {Symbol::Text("null")});
    if (shape.types & ValueShape::kBoolean) {
      rules_.Add(rule, {Symbol::Text("true")});
      rules_.Add(rule, {Symbol::Text("false")});
    }
    for (const auto& [type, write] : {std::pair(ValueShape::kInteger, &SchemaWriter::Number),
                                      std::pair(ValueShape::kString, &SchemaWriter::String),
                                      std::pair(ValueShape::kArray, &SchemaWriter::Array),
                                      std::pair(ValueShape::kObject, &SchemaWriter::Object)}) {
      if ((shape.types & type) == 0) continue;
      ASSIGN_OR_RETURN(const Symbol value, (this->*write)(shape));
      rules_.Add(rule, {value});
    }
    return absl::OkStatus();
  }

  // Those of its enum or const that the other keywords allow.
  absl::StatusOr<std::vector<const Json*>> ValuesOf(const ValueShape& shape) {
    const bool limits_arrays = !shape.first_items.empty() || !shape.other_items.empty() ||
                               shape.item_count != CountRange{} || shape.unique_items;
    const bool limits_objects = !shape.properties.empty() || !shape.other_properties.empty() ||
                                shape.property_count != CountRange{} ||
                                shape.PartWith("propertyNames");
    if ((limits_arrays && (shape.types & ValueShape::kArray)) ||
        (limits_objects && (shape.types & ValueShape::kObject))) {
      const char* keyword = shape.PartWith("enum") != nullptr ? "enum" : "const";
      return document_.Refusal(
          shape.PartWith(keyword) != nullptr ? *shape.PartWith(keyword) : root_, keyword,
          "is not supported beside keywords on items or properties");
    }
    ASSIGN_OR_RETURN(const Automaton texts, TextsOf(shape));
    const int64_t number_steps =
        std::ssize(shape.numbers.bounds) + 20 * std::ssize(shape.numbers.multiples_of);
    std::vector<const Json*> values = *shape.values;
    std::erase_if(values, [&](const Json* value) {
      if ((ValueShape::TypeOf(*value) & shape.types) == 0) return true;
      if (value->is_number()) return !effort_.Spend(number_steps) || !shape.numbers.Allow(*value);
      if (!value->is_string()) return false;
      const auto& text = value->get_ref<const std::string&>();
      return !effort_.Spend(4 * std::ssize(text)) || !shape.length.Has(CountUtf8Chars(text)) ||
             !texts.Accepts(text, effort_);
    });
    return values;
  }

  absl::StatusOr<Symbol> Number(const ValueShape& shape) {
    const bool whole = (shape.types & ValueShape::kFraction) == 0;
    std::string name = whole ? "integer" : "number";
    for (const auto& [value, lower, exclusive] : shape.numbers.bounds) {
      absl::StrAppend(&name, lower ? ">" : "<", exclusive ? "" : "=", DumpJson(*value));
    }
    for (const int step : shape.numbers.multiples_of) absl::StrAppend(&name, "%", step);
    Symbol number = rules_.Shared(name, [&] {
      return AddAutomaton(NumbersWithin(shape.numbers, whole, effort_),
                          {.follow = AfterJsonValue()}, rules_);
    });
    return UnlessExhausted(std::move(number), shape, "multipleOf");
  }

  absl::StatusOr<Symbol> String(const ValueShape& shape) {
    std::string name = absl::StrCat("string ", shape.length.least, " ", shape.length.most);
    for (const Json* part : shape.parts) {
      for (const char* keyword : {"pattern", "format"}) {
        if (const Json* value = FindMember(*part, keyword)) name += keyword + DumpJson(*value);
      }
    }
    effort_.Spend(std::ssize(name));
    absl::Status status;
    Symbol string = rules_.Shared(name, [&] {
      const absl::StatusOr<Automaton> texts = TextsOf(shape);
      status = texts.status();
      return texts.ok() ? AddJsonString(*texts, shape.length, rules_) : Symbol();
    });
    RETURN_IF_ERROR(status);
    return UnlessExhausted(std::move(string), shape, "maxLength");
  }

  // By pattern and format.
  absl::StatusOr<Automaton> TextsOf(const ValueShape& shape) {
    Automaton texts = Automaton::Anything();
    const bool counted = shape.length.most != kUnbounded && !shape.values;
    for (const Json* part : shape.parts) {
      if (const Json* pattern = FindMember(*part, "pattern")) {
        RETURN_IF_ERROR(Narrow(texts, *part, "pattern", pattern->get<std::string>()));
      }
      const Json* format = FindMember(*part, "format");
      if (format == nullptr) continue;
      const std::string_view pattern =
          FormatPattern(format->get_ref<const std::string&>(), counted);
      if (!pattern.empty()) RETURN_IF_ERROR(Narrow(texts, *part, "format", pattern));
    }
    return texts;
  }

  absl::Status Narrow(Automaton& texts, const Json& part, std::string_view keyword,
                      std::string_view pattern) {
    const RegexScope scope = keyword == "format" ? RegexScope::kWhole : RegexScope::kAnywhere;
    const absl::StatusOr<Automaton> matches = CompileRegex(pattern, scope, effort_);
    if (!matches.ok()) {
      return document_.Refusal(part, keyword,
                               Message("cannot be used: ", matches.status().message()));
    }
    texts = texts.Intersect(*matches, effort_);
    return absl::OkStatus();
  }

  // Blames `keyword`, if the shape has it, for using up the effort.
  absl::StatusOr<Symbol> UnlessExhausted(Symbol symbol, const ValueShape& shape,
                                         std::string_view keyword) {
    const Json* part = shape.PartWith(keyword);
    if (!effort_.exhausted() || part == nullptr) return symbol;
    return document_.Refusal(*part, keyword,
                             Message("makes the schema too large to enforce, as it needs ",
                                     effort_.Excess(), ". Lower it or leave it out"));
  }

  absl::StatusOr<Symbol> Array(const ValueShape& shape) {
    const auto [least, most] = shape.item_count;
    if (least > most) return Symbol();
    if (shape.unique_items && most > 1) return ArrayOfDistinct(shape);
    if (least > kMostCountedEntries) {
      return document_.Refusal(*shape.PartWith("minItems"), "minItems",
                               Message("is supported up to ", kMostCountedEntries));
    }
    const auto listed = static_cast<int>(shape.first_items.size());
    const int counted =
        most == kUnbounded ? std::max(least, listed) : std::min(most, kMostCountedEntries);
    JsonList list = {.may_be_empty = least == 0};
    for (int i = 0; i < counted; ++i) {
      list.entries.push_back(
          {.symbols = {RuleFor(i < listed ? shape.first_items[i] : shape.other_items)},
           .may_end_before = i >= least});
    }
    if (most == kUnbounded) list.endless = {RuleFor(shape.other_items)};
    return UnlessExhausted(AddJsonList("[]", list, rules_), shape, "maxItems");
  }

  // Items from an enum differ if they keep its order.
  absl::StatusOr<Symbol> ArrayOfDistinct(const ValueShape& shape) {
    ASSIGN_OR_RETURN(const std::vector<ValueShape> items, ShapesOf(shape.other_items));
    bool supported = items.size() == 1 && items[0].values && shape.first_items.empty() &&
                     (items[0].types & (ValueShape::kArray | ValueShape::kObject)) == 0;
    JsonList list = {.may_be_empty = shape.item_count.least == 0};
    if (supported) {
      ASSIGN_OR_RETURN(const std::vector<const Json*> values, ValuesOf(items[0]));
      std::set<Json> seen;
      for (const Json* value : values) {
        if (seen.insert(*value).second)
          list.entries.push_back({{Symbol::Text(DumpJson(*value))}, true, true});
      }
      supported = shape.item_count.least <= 1 && shape.item_count.most >= std::ssize(list.entries);
    }
    if (supported || effort_.exhausted()) return AddJsonList("[]", list, rules_);
    return document_.Refusal(*shape.PartWith("uniqueItems"), "uniqueItems",
                             "is supported only for items from an enum, with a minItems of at most "
                             "1 and no maxItems");
  }

  absl::StatusOr<Symbol> Object(const ValueShape& shape) {
    const Symbol gap = AddJsonGap(rules_);
    JsonList list;
    int required = 0;
    for (size_t i = shape.properties.size(); i-- > 0;) {
      const ValueShape::Property& property = shape.properties[i];
      if (property.omitted) continue;
      required += property.required ? 1 : 0;
      list.entries.push_back(
          {.symbols = {Symbol::Text(DumpJson(property.name) + ":"), gap, RuleFor(property.schemas)},
           .may_skip = !property.required,
           .may_end_before = required == 0});
    }
    std::ranges::reverse(list.entries);
    const auto [least, most] = shape.property_count;
    const auto named = static_cast<int>(list.entries.size());
    if (least > most) return Symbol();
    RETURN_IF_ERROR(CheckObjectKeywords(shape, named, required));
    list.may_be_empty = required == 0 && least == 0;

    if (shape.has_other_properties) {
      ASSIGN_OR_RETURN(const Symbol key, OtherKey(shape));
      const Symbol member = rules_.RuleOf(
          {{key, Symbol::Text(":"), gap, RuleFor(shape.other_properties)}}, AfterJsonValue());
      if (most == kUnbounded) {
        list.endless = {member};
      } else {
        list.entries.insert(list.entries.end(), std::min(most - named, kMostCountedEntries),
                            {.symbols = {member}, .may_end_before = true});
      }
    }
    return AddJsonList("{}", list, rules_);
  }

  absl::Status CheckObjectKeywords(const ValueShape& shape, int named, int required) const {
    const auto refuse = [&](std::string_view keyword, std::string_view condition) {
      return document_.Refusal(*shape.PartWith(keyword), keyword,
                               Message("is supported only ", condition));
    };
    if (shape.property_count.least > std::max(required, 1)) {
      return refuse("minProperties", "up to 1, or up to the number of required properties");
    }
    if (shape.property_count.most < named) {
      return refuse("maxProperties", "from the number of named properties up");
    }
    if (named > 0 && shape.PartWith("propertyNames") != nullptr) {
      for (const Json* part : shape.parts) {
        const Json* names = FindMember(*part, "propertyNames");
        if (names != nullptr && *names != Json{{"type", "string"}}) {
          return refuse("propertyNames", "without properties and required");
        }
      }
    }
    for (const Json* part : shape.parts) {
      const Json* patterned = FindMember(*part, "patternProperties");
      if (patterned != nullptr && std::ssize(*patterned) > (named > 0 ? 0 : 1)) {
        return refuse("patternProperties", "with one pattern, and without properties and required");
      }
    }
    return absl::OkStatus();
  }

  // The key of a property that the schema does not name.
  absl::StatusOr<Symbol> OtherKey(const ValueShape& shape) {
    std::vector<std::string> names;
    names.reserve(shape.properties.size());
    for (const ValueShape::Property& property : shape.properties) names.push_back(property.name);
    Automaton keys = Automaton::OfTexts(names, effort_).Complement(effort_);
    Schemas name_schemas;
    for (const Json* part : shape.parts) {
      if (const Json* schema = FindMember(*part, "propertyNames")) name_schemas.push_back(schema);
      const Json* patterned = FindMember(*part, "patternProperties");
      if (patterned == nullptr || patterned->empty()) continue;
      RETURN_IF_ERROR(Narrow(keys, *part, "patternProperties", patterned->begin().key()));
    }
    ASSIGN_OR_RETURN(const std::vector<ValueShape> name_shapes, ShapesOf(name_schemas));
    Symbol key = rules_.NewRule(AfterJsonValue());
    for (const ValueShape& name : name_shapes) {
      if ((name.types & ValueShape::kString) == 0) continue;
      ASSIGN_OR_RETURN(Automaton texts, TextsOf(name));
      if (name.values) {
        std::vector<std::string> listed;
        for (const Json* value : *name.values) {
          if (!value->is_string() || effort_.exhausted()) continue;
          effort_.Spend(std::ssize(listed.emplace_back(value->get<std::string>())));
        }
        texts = texts.Intersect(Automaton::OfTexts(listed, effort_), effort_);
      }
      rules_.Add(key, {AddJsonString(texts.Intersect(keys, effort_), name.length, rules_)});
    }
    return key;
  }

  const Json& root_;
  RuleSet& rules_;
  Effort& effort_;
  SchemaDocument document_;
  OneOfSeparator separator_{document_};
  std::map<Schemas, Symbol> rule_for_;
  std::deque<std::pair<Schemas, Symbol>> pending_;
};

}  // namespace

absl::StatusOr<Symbol> AddJsonSchema(const Json& schema, RuleSet& rules) {
  if (!schema.is_object() && !schema.is_boolean()) {
    return InvalidArgument("a schema must be an object, but this is of type ", schema.type_name(),
                           ".");
  }
  return SchemaWriter(schema, rules).Write();
}

}  // namespace sluice
