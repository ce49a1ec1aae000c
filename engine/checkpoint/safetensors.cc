#include "engine/checkpoint/safetensors.h"

#include <algorithm>

#include "engine/base/json.h"
#include "engine/base/limits.h"

namespace sluice {
namespace {

absl::StatusOr<std::string> ReadHeader(const JoinedFile& file) {
  FileCursor cursor(file);
  ASSIGN_OR_RETURN(const uint64_t bytes, cursor.Read<uint64_t>());
  if (bytes <= kMaxSafetensorsHeaderBytes) return cursor.Bytes(bytes);
  return file.PastLimit(
      Message("does not start as a safetensors file does: its header would have ", bytes, " bytes"),
      kMaxSafetensorsHeaderBytes);
}

absl::Status DamagedHeader(const JoinedFile& file, const std::string& how) {
  return file.Damaged("has a damaged safetensors header: " + how);
}

// Null unless the member is a list of whole numbers.
const Json* FindIntegers(const Json& object, std::string_view key) {
  const Json* list = FindMember(object, key);
  const bool fits = list != nullptr && list->is_array() &&
                    std::all_of(list->begin(), list->end(),
                                [](const Json& value) { return value.is_number_integer(); });
  return fits ? list : nullptr;
}

absl::StatusOr<StoredTensor> ReadEntry(const std::shared_ptr<const JoinedFile>& file,
                                       uint64_t data_start, const std::string& name,
                                       const Json& fields) {
  const Json* type = FindMember(fields, "dtype");
  const Json* shape = FindIntegers(fields, "shape");
  const Json* offsets = FindIntegers(fields, "data_offsets");
  if (type == nullptr || !type->is_string() || shape == nullptr || offsets == nullptr ||
      offsets->size() != 2) {
    return DamagedHeader(*file, name + " needs a dtype, a shape and two data_offsets");
  }
  const auto begin = offsets->front().get<uint64_t>();
  const auto end = offsets->back().get<uint64_t>();
  if (begin > end) return file->Damaged("gives " + name + " a negative size");
  if (!file->Holds(data_start, end)) return file->CutShort(name);
  return StoredTensor{.file = file,
                      .type = type->get<std::string>(),
                      .shape = shape->get<Shape>(),
                      .offset = data_start + begin,
                      .bytes = end - begin};
}

}  // namespace

absl::StatusOr<StoredTensors> ReadSafetensors(const std::shared_ptr<const JoinedFile>& file) {
  ASSIGN_OR_RETURN(const std::string header, ReadHeader(*file));
  const absl::StatusOr<Json> entries = ParseJson(header);
  if (!entries.ok()) return DamagedHeader(*file, std::string(entries.status().message()));
  if (!entries->is_object()) return DamagedHeader(*file, "not a JSON object");
  const uint64_t data_start = sizeof(uint64_t) + header.size();
  StoredTensors tensors;
  for (const auto& [name, fields] : entries->get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    ASSIGN_OR_RETURN(tensors[name], ReadEntry(file, data_start, name, fields));
  }
  return tensors;
}

}  // namespace sluice
