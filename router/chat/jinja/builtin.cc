#include "router/chat/jinja/builtin.h"

#include <algorithm>

#include "engine/base/status.h"

namespace sluice::jinja {
namespace {

class BoundBuiltin : public Object {
 public:
  BoundBuiltin(const Builtin& builtin, Value subject)
      : builtin_(builtin), subject_(std::move(subject)) {}

  std::string_view type_name() const override { return "function"; }
  bool callable() const override { return true; }
  Result Invoke(const Arguments& arguments, Context& context) override {
    return builtin_.Invoke(subject_, arguments, context);
  }

 private:
  const Builtin& builtin_;
  Value subject_;
};

std::string_view TakeWord(std::string_view& words) {
  const std::string_view word = words.substr(0, words.find(' '));
  words.remove_prefix(std::min(word.size() + 1, words.size()));
  return word;
}

absl::Status MatchArguments(const Builtin& builtin, const Arguments& arguments, Call& call) {
  auto next = arguments.positional.begin();
  std::vector<Dict::Entry> keywords = arguments.keywords.entries();
  std::string_view parameters = builtin.parameters;
  while (!parameters.empty() && parameters != "*") {
    std::string_view name = TakeWord(parameters);
    const bool optional = name.ends_with('?');
    if (optional) name.remove_suffix(1);
    const auto keyword = std::ranges::find_if(
        keywords, [&](const Dict::Entry& entry) { return entry.first.bytes() == name; });
    if (next != arguments.positional.end()) {
      call.named.emplace_back(name, *next++);
    } else if (keyword != keywords.end()) {
      call.named.emplace_back(name, keyword->second);
      keywords.erase(keyword);
    } else if (!optional) {
      return InvalidArgument(builtin.name, "() needs the argument '", name, "'");
    }
  }
  if (parameters == "*") {
    call.rest.positional.assign(next, arguments.positional.end());
    for (const auto& [name, value] : keywords) call.rest.keywords.Set(name, value);
  } else if (next != arguments.positional.end()) {
    return InvalidArgument(builtin.name, "() got too many arguments");
  } else if (!keywords.empty()) {
    return InvalidArgument(builtin.name, "() got the unexpected argument '",
                           keywords.front().first.bytes(), "'");
  }
  return absl::OkStatus();
}

size_t StringBytes(const Value& value) { return value.is_string() ? value.text().weight() : 0; }

}  // namespace

Value Call::Or(std::string_view parameter, Value fallback) const {
  for (const auto& [name, value] : named) {
    if (name == parameter) return value;
  }
  return fallback;
}

bool Call::Has(std::string_view parameter) const {
  return std::ranges::any_of(named, [&](const auto& argument) {
    return argument.first == parameter && !argument.second.is_none();
  });
}

absl::StatusOr<int64_t> Call::Int(std::string_view parameter, int64_t fallback) const {
  if (!Has(parameter)) return fallback;
  const Value value = (*this)[parameter];
  if (value.is_integral()) return value.integer();
  return value.Unsupported(Message("was given as '", parameter, "', which must be an integer"));
}

absl::StatusOr<Text> Call::String(std::string_view parameter, std::string_view fallback) const {
  if (!Has(parameter)) return Text(fallback);
  const Value value = (*this)[parameter];
  if (value.is_string()) return value.text();
  return value.Unsupported(Message("was given as '", parameter, "', which must be a string"));
}

Result Builtin::Invoke(const Value& subject, const Arguments& arguments, Context& context) const {
  Call call{context, subject};
  RETURN_IF_ERROR(MatchArguments(*this, arguments, call));
  ASSIGN_OR_RETURN(Value result, function(call));
  size_t bytes = StringBytes(subject) + StringBytes(result) +
                 arguments.positional.size() * sizeof(Value) +
                 arguments.keywords.size() * sizeof(Dict::Entry);
  for (const auto& argument : call.named) bytes += StringBytes(argument.second);
  RETURN_IF_ERROR(context.SpendBytes(bytes));
  RETURN_IF_ERROR(CheckExtent(result.extent()));
  return result;
}

Value Builtin::Bind(const Value& subject, Context& context) const {
  return Value::Reference(context.New<BoundBuiltin>(*this, subject));
}

const Builtin* FindBuiltin(std::span<const Builtin> table, std::string_view name) {
  const auto match = std::ranges::find(table, name, &Builtin::name);
  return match == table.end() ? nullptr : &*match;
}

}  // namespace sluice::jinja
