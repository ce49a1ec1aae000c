#include "engine/checkpoint/gguf_header.h"

#include <bit>
#include <limits>

#include "engine/base/limits.h"
#include "engine/checkpoint/gguf_names.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kMostDimensions = 4;

enum class ValueType : uint32_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kFloat64,
};

class HeaderParser {
 public:
  explicit HeaderParser(const JoinedFile& file) : cursor_(file) {}

  uint64_t position() const { return cursor_.position(); }

  absl::Status CheckVersion() {
    ASSIGN_OR_RETURN(const std::string magic, cursor_.Bytes(4));
    if (magic == "tjgg" || magic == "fmgg" || magic == "lmgg") {
      return Unsupported("in the GGML format, which came before GGUF");
    }
    if (magic != "GGUF") return cursor_.file().Damaged("does not start as a GGUF file does");
    ASSIGN_OR_RETURN(const uint32_t version, cursor_.Read<uint32_t>());
    if (version == 2 || version == 3) return absl::OkStatus();
    const bool swapped = version != 0 && (version & 0xffff) == 0;
    return Unsupported(swapped ? "big-endian" : Message("GGUF version ", version));
  }

  absl::StatusOr<uint64_t> Count(uint64_t most, const char* things) {
    ASSIGN_OR_RETURN(const uint64_t count, cursor_.Read<uint64_t>());
    if (count > most) return PastLimit(Message(count, " ", things), most);
    return count;
  }

  // Fails unless the header may go on for so many bytes.
  absl::Status CheckRoom(uint64_t bytes) const {
    if (position() <= kMaxGgufHeaderBytes && bytes <= kMaxGgufHeaderBytes - position()) {
      return absl::OkStatus();
    }
    const std::string string = bytes == 0 ? "" : Message(" and ", bytes, " bytes for a string");
    return cursor_.file().PastLimit(Message("has a GGUF header of ", position(), " bytes", string),
                                    kMaxGgufHeaderBytes);
  }

  absl::StatusOr<GgufMetadata::Values> KeysAndValues(uint64_t count) {
    GgufMetadata::Values values;
    for (uint64_t i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(const std::string key, String());
      ASSIGN_OR_RETURN(const ValueType type, cursor_.Read<ValueType>());
      ASSIGN_OR_RETURN(Json value, Value(type, 0));
      if (!values.emplace(key, std::move(value)).second) return Damaged(key + " twice");
    }
    return values;
  }

  absl::StatusOr<GgufTensorInfo> Tensor() {
    GgufTensorInfo tensor;
    ASSIGN_OR_RETURN(tensor.name, String());
    ASSIGN_OR_RETURN(const uint32_t dimensions, cursor_.Read<uint32_t>());
    if (dimensions == 0 || dimensions > kMostDimensions) {
      return Damaged(Message(dimensions, " dimensions for ", tensor.name));
    }
    for (uint32_t i = 0; i < dimensions; ++i) {
      ASSIGN_OR_RETURN(const int64_t size, cursor_.Read<int64_t>());
      if (size < 1 || size > std::numeric_limits<int>::max()) {
        return Damaged(Message("a dimension of ", size, " for ", tensor.name));
      }
      tensor.shape.insert(tensor.shape.begin(), size);
    }
    ASSIGN_OR_RETURN(tensor.type, cursor_.Read<uint32_t>());
    ASSIGN_OR_RETURN(tensor.offset, cursor_.Read<uint64_t>());
    return tensor;
  }

 private:
  absl::Status Damaged(const std::string& what) const {
    return cursor_.file().Damaged("has a damaged GGUF header, which lists " + what);
  }

  absl::Status PastLimit(const std::string& what, uint64_t limit) const {
    return cursor_.file().PastLimit("has a GGUF header that lists " + what, limit);
  }

  absl::Status Unsupported(const std::string& what) const {
    return absl::UnimplementedError(
        Message(cursor_.file().path().string(), " is ", what,
                ". Little-endian GGUF versions 2 and 3 are supported; download such a file."));
  }

  absl::StatusOr<std::string> String() {
    ASSIGN_OR_RETURN(const uint64_t bytes, cursor_.Read<uint64_t>());
    RETURN_IF_ERROR(CheckRoom(bytes));
    return cursor_.Bytes(bytes);
  }

  template <typename Stored, typename Held = Stored>
  absl::StatusOr<Json> Scalar() {
    ASSIGN_OR_RETURN(const Stored value, cursor_.Read<Stored>());
    return Json(static_cast<Held>(value));
  }

  absl::StatusOr<Json> Array(int depth) {
    if (depth == kMaxGgufArrayDepth) {
      return PastLimit(Message("arrays nested ", depth + 1, " deep"), kMaxGgufArrayDepth);
    }
    ASSIGN_OR_RETURN(const ValueType type, cursor_.Read<ValueType>());
    ASSIGN_OR_RETURN(const uint64_t count, cursor_.Read<uint64_t>());
    if (count > values_left_) {
      return PastLimit(Message(count, " values for an array, after ", kMaxGgufValues - values_left_,
                               " for others"),
                       kMaxGgufValues);
    }
    values_left_ -= count;
    Json array = Json::array();
    for (uint64_t i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(Json value, Value(type, depth + 1));
      array.push_back(std::move(value));
    }
    return array;
  }

  absl::StatusOr<Json> Value(ValueType type, int depth) {
    switch (type) {
      case ValueType::kUint8:
        return Scalar<uint8_t>();
      case ValueType::kInt8:
        return Scalar<int8_t>();
      case ValueType::kUint16:
        return Scalar<uint16_t>();
      case ValueType::kInt16:
        return Scalar<int16_t>();
      case ValueType::kUint32:
        return Scalar<uint32_t>();
      case ValueType::kInt32:
        return Scalar<int32_t>();
      case ValueType::kUint64:
        return Scalar<uint64_t>();
      case ValueType::kInt64:
        return Scalar<int64_t>();
      case ValueType::kFloat32:
        return Scalar<float>();
      case ValueType::kFloat64:
        return Scalar<double>();
      case ValueType::kBool:
        return Scalar<uint8_t, bool>();
      case ValueType::kString: {
        ASSIGN_OR_RETURN(std::string text, String());
        return Json(std::move(text));
      }
      case ValueType::kArray:
        return Array(depth);
    }
    return Damaged(Message("a value of the unknown type ", static_cast<uint32_t>(type)));
  }

  FileCursor cursor_;
  uint64_t values_left_ = kMaxGgufValues;
};

std::vector<fs::path> PiecesOf(const fs::path& path) {
  std::vector<fs::path> pieces = {path};
  const std::optional<GgufName> name = GgufName::Parse(path);
  if (!name || name->split != GgufName::Split::kByBytes) return pieces;
  for (int i = 1; i < GgufName::kMostByteParts && NameExists(name->Part(i)); ++i) {
    pieces.emplace_back(name->Part(i));
  }
  return pieces;
}

}  // namespace

absl::StatusOr<GgufHeader> ReadGgufHeader(const fs::path& path) {
  ASSIGN_OR_RETURN(const auto file, JoinedFile::Open(PiecesOf(path)));
  HeaderParser parser(*file);
  RETURN_IF_ERROR(parser.CheckVersion());
  ASSIGN_OR_RETURN(const uint64_t tensors, parser.Count(kMaxGgufEntries, "tensors"));
  ASSIGN_OR_RETURN(const uint64_t keys, parser.Count(kMaxGgufEntries, "keys"));
  ASSIGN_OR_RETURN(GgufMetadata::Values values, parser.KeysAndValues(keys));
  GgufHeader header = {.file = file, .metadata = GgufMetadata(path, std::move(values))};
  for (uint64_t i = 0; i < tensors; ++i) {
    ASSIGN_OR_RETURN(GgufTensorInfo tensor, parser.Tensor());
    header.tensors.push_back(std::move(tensor));
  }
  RETURN_IF_ERROR(parser.CheckRoom(0));
  ASSIGN_OR_RETURN(header.alignment, header.metadata.Integer("general.alignment", 32));
  if (!std::has_single_bit(header.alignment) || header.alignment > kMaxGgufHeaderBytes) {
    return file->Damaged(
        Message("has general.alignment ", header.alignment, ", which is not a small power of two"));
  }
  header.data_start = (parser.position() + header.alignment - 1) & ~(header.alignment - 1);
  return header;
}

absl::StatusOr<GgufHeader> ReadFirstGgufHeader(const fs::path& path) {
  if (const std::optional<GgufName> name = GgufName::Parse(path); name && name->part > 0) {
    return InvalidArgument(path.string(), " is part ", name->part + 1,
                           " of a split model. Give the first part, ", name->Part(0), ".");
  }
  ASSIGN_OR_RETURN(GgufHeader header, ReadGgufHeader(path));
  ASSIGN_OR_RETURN(const int64_t part, header.metadata.Integer("split.no", 0));
  if (part == 0) return header;
  return InvalidArgument(path.string(), " has split.no ", part,
                         ", so it is a later part of a split model. Give the first part.");
}

}  // namespace sluice
