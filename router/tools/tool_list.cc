#include "router/tools/tool_list.h"

#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "router/excerpt.h"

namespace sluice {
namespace {

using Names = absl::flat_hash_set<std::string>;

absl::StatusOr<Tool> ReadTool(const Json& json, const std::string& field) {
  const Json* type = FindMember(json, "type");
  if (type != nullptr && *type != "function") {
    return InvalidArgument(field, ".type is ", Excerpt(DumpJson(*type)),
                           ", but only \"function\" is supported.");
  }
  const Json* function = FindMember(json, "function");
  const Json* name = function != nullptr ? FindMember(*function, "name") : nullptr;
  Tool tool = {.field = field + ".function"};
  if (name != nullptr && name->is_string()) tool.name = name->get<std::string>();
  if (tool.name.empty() || tool.name.size() > kMaxToolNameBytes) {
    return InvalidArgument(tool.field, ".name must be a string of 1 to ", kMaxToolNameBytes,
                           R"( bytes, as in {"type": "function", "function": {"name": "f"}}.)");
  }
  tool.parameters = FindMember(*function, "parameters");
  if (tool.parameters != nullptr && !tool.parameters->is_object()) {
    return InvalidArgument(tool.field, ".parameters must be a JSON schema, which is an object.");
  }
  if (const Json* strict = FindMember(*function, "strict")) {
    if (!strict->is_boolean()) return InvalidArgument(tool.field, ".strict must be true or false.");
    tool.strict = strict->get<bool>();
  }
  return tool;
}

absl::StatusOr<std::vector<Tool>> ReadTools(const Json& list) {
  if (!list.is_null() && !list.is_array()) return InvalidArgument("tools must be a list.");
  if (list.size() > kMaxTools) {
    return InvalidArgument("tools holds ", list.size(), " tools, but the limit is ", kMaxTools,
                           ".");
  }
  std::vector<Tool> tools;
  Names names;
  for (const Json& json : list) {
    ASSIGN_OR_RETURN(Tool tool, ReadTool(json, Message("tools[", tools.size(), "]")));
    if (!names.insert(tool.name).second) {
      return InvalidArgument(tool.field, ".name is \"", Excerpt(tool.name),
                             "\", as an earlier tool's is. Give each its own.");
    }
    tools.push_back(std::move(tool));
  }
  return tools;
}

absl::Status KeepNamed(const std::vector<std::string>& names, std::vector<Tool>& tools) {
  Names unseen(names.begin(), names.end());
  std::erase_if(tools, [&](const Tool& tool) { return unseen.erase(tool.name) == 0; });
  for (const std::string& name : names) {
    if (!unseen.contains(name)) continue;
    return InvalidArgument("tool_choice names \"", Excerpt(name), "\", which is not in tools.");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Tool>> CallableTools(const Json& tools, const ToolChoice& choice) {
  if (choice.mode == ToolChoice::Mode::kNone) return std::vector<Tool>();
  ASSIGN_OR_RETURN(std::vector<Tool> callable, ReadTools(tools));
  if (choice.names) RETURN_IF_ERROR(KeepNamed(*choice.names, callable));
  if (callable.empty() && choice.mode == ToolChoice::Mode::kRequired) {
    return InvalidArgument(
        "tool_choice requires a call, but there is no tool to call. Give tools.");
  }
  return callable;
}

}  // namespace sluice
