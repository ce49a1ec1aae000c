#include "router/tools/call_grammar.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/grammar/schema_check.h"
#include "router/tools/call_id.h"
#include "router/tools/grammar_parts.h"

namespace sluice {
namespace {

using namespace grammar_parts;  // NOLINT(google-build-using-namespace): they are made for this.

absl::StatusOr<Grammar> ArgumentsBySchema(const Tool& tool) {
  if (tool.parameters == nullptr || tool.parameters->empty()) return Text("{}");
  const std::string field = tool.field + ".parameters";
  Json schema = *tool.parameters;
  Json& types = schema["type"];  // A lone string is a range of one.
  if (!types.is_null() && std::find(types.begin(), types.end(), "object") == types.end()) {
    return InvalidArgument(field, " must have the type \"object\".");
  }
  types = "object";  // Whatever else the schema accepts would not be read as a call.
  Grammar arguments = Schema(DumpJson(schema));
  RETURN_IF_ERROR(CheckGrammar(arguments, field));
  return arguments;
}

absl::StatusOr<Grammar> Arguments(const Tool& tool, bool required) {
  if (!required && tool.strict != true) return Schema(kAnyObject);
  absl::StatusOr<Grammar> arguments = ArgumentsBySchema(tool);
  if (arguments.ok()) return arguments;
  if (tool.strict == false) return Schema(kAnyObject);
  return InvalidArgument(absl::StripSuffix(arguments.status().message(), "."),
                         ". With \"strict\": false, the arguments may be any object.");
}

Grammar Call(const std::string& name, Grammar arguments, const AnswerShape& shape) {
  const Markers& markers = shape.markers;
  if (shape.call_form == CallForm::kMistralArgs) {
    const Grammar id = Regex(absl::StrCat("[0-9A-Za-z]{", kCallIdLength, "}"));
    return Sequence({Text(name), Optional(Sequence({markers.GrammarOf(Marker::kCallId), id})),
                     markers.GrammarOf(Marker::kArguments), std::move(arguments)});
  }
  const char* key = shape.call_form == CallForm::kLlama ? "parameters" : "arguments";
  return Sequence({Text(absl::StrCat("{\"name\": ", DumpJson(name), ", \"", key, "\": ")),
                   std::move(arguments), Text("}")});
}

// `call`, and where there may be several, any number more.
Grammar Several(Grammar call, std::string_view separator, const AnswerShape& shape) {
  if (!shape.parallel_calls) return call;
  Grammar more = Repeat(separator.empty() ? call : Sequence({Text(separator), call}));
  return Sequence({std::move(call), std::move(more)});
}

// With the white space of the form's own templates, which is what its models expect to write.
Grammar Frame(Grammar call, const AnswerShape& shape) {
  const Markers& markers = shape.markers;
  const Grammar opening = markers.GrammarOf(Marker::kCall);
  switch (shape.call_form) {
    case CallForm::kHermes:
      return Several(Sequence({opening, Text("\n"), std::move(call), Text("\n"),
                               markers.GrammarOf(Marker::kCallEnd)}),
                     "\n", shape);
    case CallForm::kMistralList:
      return Sequence({opening, Optional(Text(" ")), Text("["),
                       Several(std::move(call), ", ", shape), Text("]")});
    case CallForm::kMistralArgs:
      return Several(Sequence({opening, std::move(call)}), "", shape);
    case CallForm::kLlama:
      return Sequence({Optional(opening), Several(std::move(call), "; ", shape)});
    default:
      return Several(std::move(call), "\n", shape);
  }
}

std::string Escaped(char byte) {
  return byte == '[' || byte == ']' || byte == '|' ? std::string{'\\', byte} : std::string{byte};
}

// After each occurrence of the marker's first byte, the rest of it is cut short or goes wrong.
std::string PatternWithout(std::string_view marker) {
  const std::string first = Escaped(marker.front());
  const std::string others = absl::StrCat("[^", first, "]*");
  std::string rest;
  for (size_t i = marker.size() - 1; i > 0; --i) {
    const std::string next = Escaped(marker[i]);
    const std::string goes_on = rest.empty() ? "" : absl::StrCat("|", next, rest);
    rest = absl::StrCat("([^", first, next, "]", others, goes_on, ")?");
  }
  return absl::StrCat(others, "(", first, rest, ")*");
}

}  // namespace

absl::StatusOr<Grammar> CallsGrammar(std::span<const Tool> tools, const AnswerShape& shape,
                                     bool required, std::chrono::milliseconds longest_checks) {
  std::vector<Grammar> calls;
  const auto deadline = std::chrono::steady_clock::now() + longest_checks;
  for (const Tool& tool : tools) {
    if (std::chrono::steady_clock::now() > deadline) {
      return InvalidArgument("tools has schemas that take over ", longest_checks.count() / 1e3,
                             " s to check. Give fewer or simpler ones.");
    }
    ASSIGN_OR_RETURN(Grammar arguments, Arguments(tool, required));
    calls.push_back(Call(tool.name, std::move(arguments), shape));
  }
  return Frame(OneOf(std::move(calls)), shape);
}

Grammar TextOrCallsGrammar(Grammar calls, const AnswerShape& shape) {
  // A pattern matches no special token.
  const bool is_token = shape.markers.IsToken(Marker::kCall);
  const std::string_view marker = shape.markers.Pattern(Marker::kCall);
  const std::string text = is_token ? R"([\s\S]*)" : PatternWithout(marker);
  if (shape.call_form != CallForm::kLlama) {
    return Sequence({Regex(text), Optional(std::move(calls))});
  }
  // Here a brace at the start is the marker.
  const std::string start = absl::StrCat(R"([^\s{)", is_token ? "" : Escaped(marker.front()), "]");
  return OneOf({Regex(absl::StrCat(R"(\s*()", start, text, ")?")), std::move(calls)});
}

}  // namespace sluice
