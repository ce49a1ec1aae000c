#include <algorithm>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_join.h"
#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/status.h"
#include "engine/checkpoint/checkpoint.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLargestHeader = 100'000'000;  // The format's own limit.
constexpr const char* kSingleName = "model.safetensors";
constexpr const char* kIndexName = "model.safetensors.index.json";

struct Entry {
  const InputFile* file = nullptr;
  std::string dtype;
  std::vector<int64_t> shape;
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

std::optional<DType> FloatType(const std::string& name) {
  if (name == "BF16") return DType::kBFloat16;
  if (name == "F16") return DType::kFloat16;
  if (name == "F32") return DType::kFloat32;
  return std::nullopt;
}

std::string ShapeText(const std::vector<int64_t>& shape) {
  return "[" + absl::StrJoin(shape, ", ") + "]";
}

absl::Status Damaged(const InputFile& file, const std::string& how) {
  return absl::DataLossError(Message(file.path().string(), " ", how, ". Download it again."));
}

absl::StatusOr<std::string> ReadHeader(const InputFile& file) {
  uint64_t bytes = 0;
  if (file.size() < sizeof(bytes)) {
    return Damaged(file, Message("is cut short: it has only ", file.size(), " bytes"));
  }
  RETURN_IF_ERROR(file.ReadAt(0, sizeof(bytes), &bytes));
  if (bytes > kLargestHeader) return Damaged(file, "does not start as a safetensors file does");
  if (bytes > file.size() - sizeof(bytes)) {
    return Damaged(file, Message("is cut short: it has ", file.size(),
                                 " bytes, but its header alone needs ", bytes));
  }
  std::string header(bytes, '\0');
  RETURN_IF_ERROR(file.ReadAt(sizeof(bytes), bytes, header.data()));
  return header;
}

absl::StatusOr<std::set<std::string>> ShardNames(const fs::path& index_path) {
  ASSIGN_OR_RETURN(const Json index, ReadJsonFile(index_path));
  const Json* weight_map = FindMember(index, "weight_map");
  if (weight_map == nullptr || !weight_map->is_object()) {
    return InvalidArgument(index_path.string(), " has no weight_map object.");
  }
  std::set<std::string> names;
  for (const Json& name : *weight_map) {
    const fs::path path = name.is_string() ? name.get<std::string>() : "";
    if (path.empty() || path.is_absolute() || std::count(path.begin(), path.end(), "..") > 0) {
      return InvalidArgument(index_path.string(), " lists ", DumpJson(name),
                             ", which is not a file in the model's folder.");
    }
    names.insert(path);
  }
  return names;
}

absl::StatusOr<std::set<std::string>> WeightFileNames(const fs::path& folder) {
  if (NameExists(folder / kSingleName)) return std::set<std::string>{kSingleName};
  if (NameExists(folder / kIndexName)) return ShardNames(folder / kIndexName);
  return absl::NotFoundError(Message(
      folder.string(), " holds neither ", kSingleName, " nor ", kIndexName,
      ". Weights must be in safetensors form; --load-format dummy serves without weights."));
}

class Safetensors : public Checkpoint {
 public:
  explicit Safetensors(fs::path folder) : folder_(std::move(folder)) {}

  absl::Status AddFile(const std::string& name) {
    ASSIGN_OR_RETURN(InputFile opened, InputFile::Open(folder_ / name));
    const InputFile& file = files_.emplace_back(std::move(opened));
    ASSIGN_OR_RETURN(const std::string header, ReadHeader(file));
    const uint64_t data_start = sizeof(uint64_t) + header.size();
    uint64_t data_bytes = 0;
    try {
      // Not the ordered Json: a header can hold thousands of keys.
      nlohmann::json::object_t tensors = nlohmann::json::parse(header);
      tensors.erase("__metadata__");
      for (const auto& [tensor, fields] : tensors) {
        const auto [begin, end] = fields.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
        if (begin > end) return Damaged(file, "gives " + tensor + " a negative size");
        data_bytes = std::max(data_bytes, end);
        entries_[tensor] = {&file, fields.at("dtype"), fields.at("shape"), data_start + begin,
                            end - begin};
      }
    } catch (const nlohmann::json::exception&) {
      return Damaged(file, "has a damaged safetensors header");
    }
    if (data_bytes > file.size() - data_start) {
      return Damaged(file, Message("is cut short: it has ", file.size() - data_start,
                                   " bytes of tensors, but its header lists ", data_bytes));
    }
    return absl::OkStatus();
  }

  bool Contains(const std::string& name) const override { return entries_.contains(name); }

  std::vector<std::string> Names() const override {
    std::vector<std::string> names;
    names.reserve(entries_.size());
    for (const auto& [name, entry] : entries_) names.push_back(name);
    return names;
  }

  absl::StatusOr<MatrixSource> Open(const std::string& name,
                                    const std::vector<int64_t>& shape) const override {
    const auto found = entries_.find(name);
    if (found == entries_.end()) {
      return absl::NotFoundError(Message("the weights in ", folder_.string(), " lack ", name,
                                         ", which config.json calls for."));
    }
    const Entry& entry = found->second;
    const std::string where = entry.file->path().string() + ": " + name;
    const std::optional<DType> dtype = FloatType(entry.dtype);
    if (!dtype) {
      return absl::UnimplementedError(Message(where, " has type ", entry.dtype,
                                              ". The supported types are BF16, F16 and F32."));
    }
    if (entry.shape != shape) {
      return InvalidArgument(where, " has shape ", ShapeText(entry.shape),
                             ", but config.json calls for ", ShapeText(shape), ".");
    }
    MatrixSource source = {.rows = static_cast<int>(shape.size() == 1 ? 1 : shape.front()),
                           .cols = static_cast<int>(shape.back()),
                           .dtype = *dtype};
    const size_t row_bytes = source.row_bytes();
    if (entry.bytes != source.rows * row_bytes) {
      return Damaged(*entry.file, "gives " + name + " a size that does not match its shape");
    }
    source.read = [&entry, row_bytes](int first_row, int count, void* destination) {
      return entry.file->ReadAt(entry.offset + first_row * row_bytes, count * row_bytes,
                                destination);
    };
    return source;
  }

 private:
  const fs::path folder_;
  std::deque<InputFile> files_;
  std::map<std::string, Entry> entries_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenSafetensors(const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::set<std::string> names, WeightFileNames(folder));
  auto checkpoint = std::make_unique<Safetensors>(folder);
  for (const std::string& name : names) RETURN_IF_ERROR(checkpoint->AddFile(name));
  return checkpoint;
}

}  // namespace sluice
