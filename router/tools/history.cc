#include "router/tools/history.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "engine/base/json_members.h"
#include "engine/base/status.h"
#include "router/excerpt.h"
#include "router/tools/call_id.h"

namespace sluice {
namespace {

// Model makers' own names for the role "tool".
constexpr std::string_view kToolRoles[] = {"ipython", "tool_results", "observation"};

std::span<Json> ItemsOf(Json& list) {
  return list.is_array() ? std::span(list.get_ref<Json::array_t&>()) : std::span<Json>();
}

std::span<Json> CallsOf(Json& message) {
  return message.contains("tool_calls") ? ItemsOf(message["tool_calls"]) : std::span<Json>();
}

// The error starts with the rest of the field's path. `known` saves searching the template again.
absl::Status FitRole(const ChatTemplate& chat_template,
                     absl::flat_hash_map<std::string, bool>& known, Json& message) {
  const std::string role(TextOf(message, "role"));
  if (role == "function" || FindMember(message, "function_call") != nullptr) {
    return InvalidArgument(role == "function" ? ".role \"function\"" : ".function_call",
                           " is not supported. Use tool_calls and the role \"tool\".");
  }
  const auto [knows, is_new] = known.try_emplace(role);
  if (is_new) knows->second = role.empty() || chat_template.KnowsRole(role);
  if (knows->second) return absl::OkStatus();
  if (std::ranges::count(kToolRoles, role) == 0) {
    return InvalidArgument(".role is \"", Excerpt(role),
                           "\", which the chat template does not know. Use \"system\", "
                           "\"developer\", \"user\", \"assistant\" or \"tool\".");
  }
  message["role"] = "tool";
  return absl::OkStatus();
}

void ShortenId(const char* key, Json& object) {
  const std::string id(TextOf(object, key));
  const bool fits = id.size() == kCallIdLength && std::ranges::all_of(id, absl::ascii_isalnum);
  if (!id.empty() && !fits) object[key] = CallId(StableHash(id));
}

// Some templates print `function` whole, and SDKs reorder it and add members of their own.
void FitCall(const TemplateTraits& traits, Json& call) {
  if (!call.contains("function") || !call["function"].is_object()) return;
  Json& function = call["function"];
  Json name = std::move(function["name"]);
  Json arguments = std::move(function["arguments"]);
  function = Json::object();
  function["name"] = std::move(name);
  function["arguments"] = std::move(arguments);
  if (FindMember(call, "type") == nullptr) call["type"] = "function";
  if (traits.needs_short_call_ids) ShortenId("id", call);
}

void CompleteTool(Json& tool) {
  if (!tool.contains("function") || !tool["function"].is_object()) return;
  Json& function = tool["function"];
  if (function["description"].is_null()) function["description"] = "";
  Json& parameters = function["parameters"];
  if (parameters.is_null()) parameters = {{"type", "object"}};
  if (!parameters.is_object()) return;
  // Such a template also recurses without end on a list of types.
  for (Json& property : *parameters.emplace("properties", Json::object()).first) {
    const Json* types = FindMember(property, "type");
    if (types == nullptr || !types->is_array() || property.contains("anyOf")) continue;
    Json options = Json::array();
    for (const Json& type : *types) options.push_back({{"type", type}});
    property.erase("type");
    property["anyOf"] = std::move(options);
  }
}

// A result goes to the call of its id, and else to the call at its own position.
void AppendSingleCalls(Json turn, std::span<Json> results, Json& messages) {
  Json calls = std::move(turn["tool_calls"]);
  absl::flat_hash_map<std::string, size_t> places;
  for (size_t i = 0; i < calls.size(); ++i) {
    if (const std::string id(TextOf(calls[i], "id")); !id.empty()) places.emplace(id, i);
  }
  std::vector<Json::array_t> results_of(calls.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const auto place = places.find(std::string(TextOf(results[i], "tool_call_id")));
    const size_t call = place != places.end() ? place->second : std::min(i, calls.size() - 1);
    results_of[call].push_back(std::move(results[i]));
  }
  for (size_t i = 0; i < calls.size(); ++i) {
    turn["tool_calls"].push_back(std::move(calls[i]));
    messages.push_back(std::exchange(turn, {{"role", "assistant"}}));
    for (Json& result : results_of[i]) messages.push_back(std::move(result));
  }
}

}  // namespace

absl::Status FitToTemplate(const ChatTemplate& chat_template, ChatInput& chat) {
  const TemplateTraits& traits = chat_template.traits();
  const std::span<Json> messages = ItemsOf(chat.messages);
  absl::flat_hash_map<std::string, bool> known_roles;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (const absl::Status status = FitRole(chat_template, known_roles, messages[i]);
        !status.ok()) {
      return InvalidArgument("messages[", i, "]", status.message());
    }
    for (Json& call : CallsOf(messages[i])) FitCall(traits, call);
    if (traits.needs_short_call_ids) ShortenId("tool_call_id", messages[i]);
  }
  if (traits.needs_whole_tools) std::ranges::for_each(ItemsOf(chat.tools), CompleteTool);
  return absl::OkStatus();
}

bool SplitParallelCalls(Json& messages) {
  const auto is_parallel = [](Json& message) { return CallsOf(message).size() > 1; };
  const auto is_result = [](const Json& message) {
    const std::string role(TextOf(message, "role"));
    return role == "tool" || std::ranges::count(kToolRoles, role) > 0;
  };
  const std::span<Json> given = ItemsOf(messages);
  if (std::ranges::none_of(given, is_parallel)) return false;
  Json split = Json::array();
  for (auto next = given.begin(); next != given.end();) {
    Json& message = *next++;
    if (is_parallel(message)) {
      const auto results = std::exchange(next, std::find_if_not(next, given.end(), is_result));
      AppendSingleCalls(std::move(message), {results, next}, split);
    } else {
      split.push_back(std::move(message));
    }
  }
  messages = std::move(split);
  return true;
}

}  // namespace sluice
