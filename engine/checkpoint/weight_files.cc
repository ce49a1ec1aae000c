#include "engine/checkpoint/weight_files.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

bool StaysInFolder(const std::string& name) {
  const fs::path path = name;
  return !name.empty() && path.is_relative() && std::ranges::none_of(name, absl::ascii_iscntrl) &&
         std::count(path.begin(), path.end(), "..") == 0;
}

}  // namespace

std::string NoneOfTheWeightFiles() {
  std::string text;
  for (const WeightFormat& format : kWeightFormats) {
    text += Message(text.empty() ? "neither " : " nor ", format.single, " nor ", format.index);
  }
  return text;
}

absl::StatusOr<std::set<std::string>> ReadShardNames(const fs::path& index_path) {
  ASSIGN_OR_RETURN(const Json index, ReadJsonFile(index_path));
  const Json* weight_map = FindMember(index, "weight_map");
  if (weight_map == nullptr || !weight_map->is_object() || weight_map->empty()) {
    return InvalidArgument(index_path.string(), " has no \"weight_map\" of tensors to files.");
  }
  std::set<std::string> names;
  for (const Json& shard : *weight_map) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (!StaysInFolder(name)) {
      return InvalidArgument(index_path.string(), " names ", DumpJson(shard),
                             ", which is not a file in the model's folder.");
    }
    names.insert(fs::path(name).lexically_normal());
  }
  return names;
}

absl::StatusOr<std::set<std::string>> WeightFileNames(const fs::path& folder) {
  for (const WeightFormat& format : kWeightFormats) {
    if (NameExists(folder / format.single)) return std::set<std::string>{format.single};
    if (NameExists(folder / format.index)) return ReadShardNames(folder / format.index);
  }
  return absl::NotFoundError(Message(folder.string(), " holds ", NoneOfTheWeightFiles(),
                                     ". --load-format dummy serves without weights."));
}

}  // namespace sluice
