#include "engine/hub/local_model.h"

#include <algorithm>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/status.h"
#include "engine/checkpoint/gguf_names.h"
#include "engine/checkpoint/weight_files.h"

namespace sluice::hub {
namespace {

namespace fs = std::filesystem;

bool Has(const std::vector<std::string>& names, const char* name) {
  return std::ranges::count(names, name) > 0;
}

bool HasTransformersModel(const std::vector<std::string>& names) {
  return Has(names, "config.json") &&
         std::ranges::any_of(kWeightFormats, [&](const WeightFormat& format) {
           return Has(names, format.single) || Has(names, format.index);
         });
}

// Some tools store GGUF files under a hash.
bool StartsAsGguf(const fs::path& path) {
  const absl::StatusOr<InputFile> file = InputFile::Open(path);
  std::string magic(4, '\0');
  return file.ok() && file->ReadAt(0, magic.size(), magic.data()).ok() && magic == "GGUF";
}

// Keeps the name of a link, since the other parts are found by it.
absl::StatusOr<fs::path> ResolveFile(const fs::path& path, const std::string& tag) {
  if (!GgufName::Parse(path) && !StartsAsGguf(path)) {
    return InvalidArgument(path.string(), " is a single file, and not a GGUF. Give the folder ",
                           "that holds config.json and the weights.");
  }
  if (!tag.empty()) {
    return InvalidArgument(path.string(), " is a file, so \":", tag, "\" has nothing to pick.");
  }
  std::error_code error;
  const fs::path folder = fs::canonical(path.has_parent_path() ? path.parent_path() : ".", error);
  return error ? path : folder / path.filename();
}

absl::StatusOr<fs::path> ResolveFolder(const fs::path& folder, const std::string& tag) {
  // Large models keep the parts of each type in a folder of their own.
  const std::vector<std::string> names = FilesIn(folder, 1);
  if (tag.empty() && !IsGgufOnly(names)) {
    RETURN_IF_ERROR(RefuseOriginalFormat(names));
    return folder;
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> parts, ChooseGgufModel(names, tag));
  return folder / parts.front();
}

}  // namespace

std::vector<std::string> FilesIn(const fs::path& folder, int depth) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (!entry->is_directory(error)) {
      names.push_back(name);
    } else if (depth > 0) {
      for (const std::string& inner : FilesIn(entry->path(), depth - 1)) {
        names.push_back(name / inner);
      }
    }
  }
  return names;
}

bool IsGgufOnly(const std::vector<std::string>& names) {
  return !HasTransformersModel(names) && HasGgufModel(names);
}

bool IsPlaceholderConfig(const fs::path& config) {
  const absl::StatusOr<Json> json = ReadJsonFile(config);
  return json.ok() && json->is_object() && json->size() <= 1;
}

absl::Status RefuseOriginalFormat(const std::vector<std::string>& names) {
  for (const char* name : {"consolidated.00.pth", "consolidated.safetensors"}) {
    if (!Has(names, name) || HasTransformersModel(names)) continue;
    return absl::FailedPreconditionError(
        Message("its weights (", name, ") are in their maker's original layout. Take the model ",
                "in transformers' layout, such as meta-llama/Llama-2-7b-chat-hf for ",
                "meta-llama/Llama-2-7b-chat, or as a GGUF file."));
  }
  return absl::OkStatus();
}

absl::StatusOr<fs::path> ResolveLocalModel(const fs::path& path, const std::string& tag) {
  std::error_code error;
  const fs::path target = fs::canonical(path, error);
  if (error) {
    return InvalidArgument("cannot open the model \"", path.string(), "\": ", error.message(), ". ",
                           kWaysToNameAModel);
  }
  if (!fs::is_directory(target, error)) return ResolveFile(path, tag);
  absl::StatusOr<fs::path> model = ResolveFolder(target, tag);
  if (!model.ok()) return WithContext(model.status(), target.string());
  return model;
}

}  // namespace sluice::hub
