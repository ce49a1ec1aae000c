#include "engine/checkpoint/safetensors.h"

#include <nlohmann/json.hpp>

#include "engine/base/limits.h"

namespace sluice {
namespace {

absl::StatusOr<std::string> ReadHeader(const JoinedFile& file) {
  FileCursor cursor(file);
  ASSIGN_OR_RETURN(const uint64_t bytes, cursor.Read<uint64_t>());
  if (bytes > kMaxSafetensorsHeaderBytes)
    return file.Damaged("does not start as a safetensors file does");
  return cursor.Bytes(bytes);
}

}  // namespace

absl::StatusOr<StoredTensors> ReadSafetensors(const std::shared_ptr<const JoinedFile>& file) {
  ASSIGN_OR_RETURN(const std::string header, ReadHeader(*file));
  const uint64_t data_start = sizeof(uint64_t) + header.size();
  StoredTensors tensors;
  try {
    // Not the ordered Json: a header can hold thousands of keys.
    nlohmann::json::object_t entries = nlohmann::json::parse(header);
    entries.erase("__metadata__");
    for (const auto& [name, fields] : entries) {
      const auto [begin, end] = fields.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
      if (begin > end) return file->Damaged("gives " + name + " a negative size");
      if (!file->Holds(data_start, end)) return file->CutShort(name);
      tensors[name] = {file, fields.at("dtype"), fields.at("shape"), data_start + begin,
                       end - begin};
    }
  } catch (const nlohmann::json::exception&) {
    return file->Damaged("has a damaged safetensors header");
  }
  return tensors;
}

}  // namespace sluice
