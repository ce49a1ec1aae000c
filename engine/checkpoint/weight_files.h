// The names under which transformers saves weights, for those who read a folder or fetch one.
#pragma once

#include <array>
#include <filesystem>
#include <set>
#include <string>

#include "absl/status/statusor.h"

namespace sluice {

struct WeightFormat {
  const char* description;
  const char* extension;
  const char* single;  // The one file of a small model.
  const char* index;   // Lists the shards of a large one.
};

// Where a model has several of these files, the first counts.
inline constexpr std::array kWeightFormats = {
    WeightFormat{"safetensors", ".safetensors", "model.safetensors",
                 "model.safetensors.index.json"},
    WeightFormat{"PyTorch", ".bin", "pytorch_model.bin", "pytorch_model.bin.index.json"}};

// "neither model.safetensors nor ...", naming them all.
std::string NoneOfTheWeightFiles();

// The shards that an index lists, each a normal relative path that stays inside its folder.
absl::StatusOr<std::set<std::string>> ReadShardNames(const std::filesystem::path& index_path);

// The files that should hold a folder's weights. Shards may be missing. NotFound if the folder has
// none of kWeightFormats.
absl::StatusOr<std::set<std::string>> WeightFileNames(const std::filesystem::path& folder);

}  // namespace sluice
