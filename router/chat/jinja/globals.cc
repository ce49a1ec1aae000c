// The functions that a template can call by name.

#include <array>
#include <ctime>
#include <string>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "router/chat/jinja/access.h"
#include "router/chat/jinja/builtin.h"
#include "router/chat/jinja/printing.h"
#include "router/chat/jinja/unicode.h"

namespace sluice::jinja {
namespace {

constexpr size_t kMaxTimeBytes = 1024;
constexpr size_t kMaxMessageCharacters = 1000;

class Namespace : public Object {
 public:
  explicit Namespace(Dict attributes) : attributes_(std::move(attributes)) {}

  std::string_view type_name() const override { return "namespace"; }

  Value Attribute(const Value& name, Context& /*context*/) override {
    const Value* value = attributes_.Find(name);
    return value != nullptr ? *value : Value::Missing(name);
  }

  absl::Status SetAttribute(const Value& name, const Value& value) override {
    attributes_.Set(name, value);
    return absl::OkStatus();
  }

 private:
  Dict attributes_;
};

// The arguments of Python's dict(): a dict or a list of pairs, and then keywords.
absl::StatusOr<Dict> GatherEntries(const Call& call) {
  if (call.rest.positional.size() > 1) return InvalidArgument("expected at most one dict or list");
  Dict dict;
  for (const Value& source : call.rest.positional) {
    RETURN_IF_ERROR(call.context.SpendOn(source));
    ASSIGN_OR_RETURN(const Items pairs, source.is_dict() ? EntryTuples(source.dict(), call.context)
                                                         : Iterate(source, call.context));
    for (const Value& pair : pairs) {
      if (!pair.has_items() || pair.items().size() != 2) return pair.Unsupported("is not a pair");
      RETURN_IF_ERROR(CheckHashable(pair.items()[0]));
      dict.Set(pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [name, value] : call.rest.keywords.entries()) dict.Set(name, value);
  return dict;
}

Result MakeDict(const Call& call) {
  ASSIGN_OR_RETURN(Dict dict, GatherEntries(call));
  return Value::Mapping(std::move(dict));
}

Result MakeNamespace(const Call& call) {
  ASSIGN_OR_RETURN(Dict attributes, GatherEntries(call));
  return Value::Reference(call.context.New<Namespace>(std::move(attributes)));
}

Result Range(const Call& call) {
  ASSIGN_OR_RETURN(const int64_t first, call.Int("start", 0));
  ASSIGN_OR_RETURN(const int64_t stop, call.Int("stop", first));
  ASSIGN_OR_RETURN(const int64_t step, call.Int("step", 1));
  if (step == 0) return InvalidArgument("the step of a range cannot be zero");
  int64_t next = call.Has("stop") ? first : 0;
  const uint64_t count = CountSteps(next, stop, step);
  if (count > kMaxTemplateRangeItems) {
    return InvalidArgument("a range is longer than the limit of ", kMaxTemplateRangeItems,
                           " items");
  }
  RETURN_IF_ERROR(call.context.Spend(count));
  Items items;
  for (uint64_t i = 0; i < count; ++i) items.push_back(Value::Int(i == 0 ? next : next += step));
  return Value::List(std::move(items));
}

Result RaiseException(const Call& call) {
  const Text message = Str(call["message"]);
  const size_t end = OffsetOfCharacter(message.bytes(), kMaxMessageCharacters);
  return absl::FailedPreconditionError(std::string(message.bytes().substr(0, end)));
}

Result StrftimeNow(const Call& call) {
  ASSIGN_OR_RETURN(const Text format, call.String("format"));
  const std::time_t now = call.context.now();
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, kMaxTimeBytes> buffer{};
  // The added space tells an empty result from one that does not fit.
  const std::string spaced = std::string(format.bytes()) + " ";
  const size_t size = std::strftime(buffer.data(), buffer.size(), spaced.c_str(), &local);
  if (size == 0) {
    return InvalidArgument("a formatted time is longer than the limit of ", kMaxTimeBytes,
                           " bytes");
  }
  return Value::String({buffer.data(), size - 1}, format.OriginOf(0, format.size()));
}

constexpr Builtin kGlobals[] = {
    {"dict", "*", MakeDict},
    {"namespace", "*", MakeNamespace},
    {"raise_exception", "message", RaiseException},
    {"range", "start stop? step?", Range},
    {"strftime_now", "format", StrftimeNow},
};

}  // namespace

const Builtin* FindGlobal(std::string_view name) { return FindBuiltin(kGlobals, name); }

}  // namespace sluice::jinja
