// Telling what kind of model some files make.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace sluice::hub {

inline constexpr const char* kWaysToNameAModel =
    "Give a folder, a GGUF file, or a hub name of the form org/name.";

// The files in `folder` and in `depth` levels of folders below it, relative to it.
std::vector<std::string> FilesIn(const std::filesystem::path& folder, int depth);

// Whether `names` hold GGUF models and none that transformers could load.
bool IsGgufOnly(const std::vector<std::string>& names);

// Many GGUF repositories have a config.json with nothing but a model_type.
bool IsPlaceholderConfig(const std::filesystem::path& config);

// Fails, saying what to use instead, if `names` hold a model only as Meta or Mistral released it.
absl::Status RefuseOriginalFormat(const std::vector<std::string>& names);

// The folder or GGUF file that `path` and `tag`, which may be empty, stand for.
absl::StatusOr<std::filesystem::path> ResolveLocalModel(const std::filesystem::path& path,
                                                        const std::string& tag);

}  // namespace sluice::hub
