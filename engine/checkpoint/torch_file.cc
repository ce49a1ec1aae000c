#include "engine/checkpoint/torch_file.h"

#include <algorithm>
#include <array>
#include <span>

#include "engine/checkpoint/pickle.h"
#include "engine/checkpoint/zip_directory.h"

namespace sluice {
namespace {

using Kind = PickleValue::Kind;
using Storages = std::map<std::string, FileRange>;  // By key.

// Its arguments are storage, offset, shape, strides, requires_grad and hooks.
constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
// The same and then a dtype, for the types that have no class of storage.
constexpr std::string_view kRebuildTypedTensor = "torch._utils._rebuild_tensor_v3";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";
// The same and then its attributes.
constexpr std::string_view kRebuildMarkedParameter = "torch._utils._rebuild_parameter_with_state";

constexpr size_t kMostDimensions = 8;
constexpr size_t kLongestKey = 64;

struct ElementType {
  std::string_view global;
  const char* name;  // In safetensors.
  uint64_t bytes;
};

constexpr std::array kElementTypes = {
    ElementType{"torch.BFloat16Storage", "BF16", 2},
    ElementType{"torch.HalfStorage", "F16", 2},
    ElementType{"torch.FloatStorage", "F32", 4},
    ElementType{"torch.DoubleStorage", "F64", 8},
    ElementType{"torch.BoolStorage", "BOOL", 1},
    ElementType{"torch.ByteStorage", "U8", 1},
    ElementType{"torch.CharStorage", "I8", 1},
    ElementType{"torch.ShortStorage", "I16", 2},
    ElementType{"torch.IntStorage", "I32", 4},
    ElementType{"torch.LongStorage", "I64", 8},
    ElementType{"torch.storage.UntypedStorage", "U8", 1},
    ElementType{"torch.float8_e4m3fn", "F8_E4M3", 1},
    ElementType{"torch.float8_e5m2", "F8_E5M2", 1},
};

const ElementType* FindElementType(const std::string& global) {
  const auto* found = std::ranges::find(kElementTypes, global, &ElementType::global);
  return found == kElementTypes.end() ? nullptr : found;
}

bool DescribesTensors(const std::string& global) {
  return global == kRebuildTensor || global == kRebuildTypedTensor || global == kRebuildParameter ||
         global == kRebuildMarkedParameter || FindElementType(global) != nullptr;
}

// A tensor as the pickle describes it, in elements.
struct TensorView {
  std::string storage;
  const ElementType* storage_type = nullptr;
  const ElementType* type = nullptr;
  int64_t offset = 0;
  Shape shape;
  Shape strides;
};

using TensorViews = std::map<std::string, TensorView>;

std::optional<Shape> SizesOf(const PickleValue& tuple) {
  if (tuple.kind != Kind::kSequence || tuple.items.size() > kMostDimensions) return std::nullopt;
  Shape sizes;
  for (const PickleValue* size : tuple.items) {
    if (size->kind != Kind::kInteger || size->integer < 0) return std::nullopt;
    sizes.push_back(size->integer);
  }
  return sizes;
}

// Empty if `value` is no call of `function`.
std::span<const PickleValue* const> ArgumentsOf(const PickleValue& value,
                                                std::string_view function) {
  if (value.kind != Kind::kCall || value.text != function) return {};
  return value.items.front()->items;
}

std::optional<TensorView> ViewOf(const PickleValue& value) {
  const auto parameter = ArgumentsOf(
      value, value.text == kRebuildMarkedParameter ? kRebuildMarkedParameter : kRebuildParameter);
  const PickleValue& call = parameter.empty() ? value : *parameter.front();
  const bool typed = call.text == kRebuildTypedTensor;
  const auto arguments = ArgumentsOf(call, typed ? kRebuildTypedTensor : kRebuildTensor);
  if (arguments.size() < (typed ? 7 : 6) || arguments[0]->kind != Kind::kPersistentId ||
      arguments[1]->kind != Kind::kInteger) {
    return std::nullopt;
  }
  // "storage", its class, its key, its device and its size.
  const auto& storage = arguments[0]->items.front()->items;
  const std::optional<Shape> shape = SizesOf(*arguments[2]);
  const std::optional<Shape> strides = SizesOf(*arguments[3]);
  if (storage.size() < 5 || storage[2]->text.size() > kLongestKey || !shape || !strides ||
      shape->size() != strides->size()) {
    return std::nullopt;
  }
  TensorView view = {.storage = storage[2]->text,
                     .storage_type = FindElementType(storage[1]->text),
                     .type = FindElementType((typed ? arguments[6] : storage[1])->text),
                     .offset = arguments[1]->integer,
                     .shape = *shape,
                     .strides = *strides};
  if (view.storage_type == nullptr || view.type == nullptr || view.offset < 0) return std::nullopt;
  return view;
}

absl::StatusOr<TensorViews> ReadStateDict(FileCursor& cursor) {
  const JoinedFile& file = cursor.file();
  ASSIGN_OR_RETURN(const Pickle pickle, Pickle::Read(cursor, DescribesTensors));
  const PickleValue& root = pickle.root();
  TensorViews views;
  for (size_t i = 0; root.kind == Kind::kDictionary && i < root.items.size(); i += 2) {
    const std::string& name = root.items[i]->text;
    const PickleValue& value = *root.items[i + 1];
    // Early versions of bitsandbytes name the order of their weights in a string.
    if (name.ends_with(".weight_format") && value.kind == Kind::kString && value.text != "row") {
      return absl::UnimplementedError(Message(file.path().string(), ": ", name, " is \"",
                                              value.text, R"(", but only "row" is supported.)"));
    }
    if (value.kind != Kind::kCall) continue;
    std::optional<TensorView> view = ViewOf(value);
    if (!view) return file.Damaged("has a damaged description of " + name);
    views[name] = *std::move(view);
  }
  if (!views.empty()) return views;
  return InvalidArgument(file.path().string(), " holds no dictionary of tensors. ",
                         "Save the model with transformers' save_pretrained.");
}

// The elements from the view's first to its last. Empty if that is over `limit`.
std::optional<uint64_t> SpanOf(const TensorView& view, uint64_t limit) {
  if (std::ranges::count(view.shape, 0) > 0) return 0;
  uint64_t last = 0;
  for (size_t i = 0; i < view.shape.size(); ++i) {
    const uint64_t steps = view.shape[i] - 1;
    if (steps > 0 && static_cast<uint64_t>(view.strides[i]) > (limit - last) / steps) {
      return std::nullopt;
    }
    last += steps * view.strides[i];
  }
  return last < limit ? std::optional(last + 1) : std::nullopt;
}

bool IsRowMajor(const TensorView& view) {
  uint64_t dense = 1;
  for (size_t i = view.shape.size(); i-- > 0; dense *= view.shape[i]) {
    if (view.shape[i] > 1 && static_cast<uint64_t>(view.strides[i]) != dense) return false;
  }
  return true;
}

absl::StatusOr<StoredTensors> Locate(const TensorViews& views, const Storages& storages,
                                     const std::shared_ptr<const JoinedFile>& file) {
  StoredTensors tensors;
  for (const auto& [name, view] : views) {
    const auto storage = storages.find(view.storage);
    if (storage == storages.end()) return file->Damaged("lacks the data of " + name);
    const uint64_t size = view.type->bytes;
    const uint64_t elements = storage->second.bytes / size;
    const uint64_t skipped = std::min<uint64_t>(view.offset, elements);
    const std::optional<uint64_t> span = SpanOf(view, elements - skipped);
    if (!span) return file->Damaged("has too little data for " + name);
    tensors[name] = {.file = file,
                     .type = view.type->name,
                     .shape = view.shape,
                     .offset = storage->second.offset + skipped * size,
                     .bytes = *span * size,
                     .strides = IsRowMajor(view) ? Shape() : view.strides};
  }
  return tensors;
}

absl::Status CheckLittleEndian(const JoinedFile& file, const FileRange& byte_order) {
  ASSIGN_OR_RETURN(const char initial, FileCursor(file, byte_order.offset).Read<char>());
  if (initial == 'l') return absl::OkStatus();
  return absl::UnimplementedError(
      Message(file.path().string(), " is big-endian. Only little-endian files are supported."));
}

// One folder of any name holds data.pkl, and each storage as data/KEY.
absl::StatusOr<StoredTensors> ReadArchive(const std::shared_ptr<const JoinedFile>& file) {
  constexpr std::string_view kData = "data/";
  ASSIGN_OR_RETURN(const auto members, ReadZipDirectory(*file));
  Storages storages;
  std::optional<uint64_t> pickle_offset;
  for (const auto& [path, range] : members) {
    const std::string name = path.substr(path.find('/') + 1);
    if (name == "data.pkl") pickle_offset = range.offset;
    if (name == "byteorder") RETURN_IF_ERROR(CheckLittleEndian(*file, range));
    if (name.starts_with(kData)) storages[name.substr(kData.size())] = range;
  }
  if (!pickle_offset) return file->Damaged("is a ZIP archive without PyTorch's data.pkl");
  FileCursor cursor(*file, *pickle_offset);
  ASSIGN_OR_RETURN(const TensorViews views, ReadStateDict(cursor));
  return Locate(views, storages, file);
}

// A pickled list of keys, and then for each its number of elements and their bytes.
absl::StatusOr<Storages> ReadLegacyStorages(FileCursor& cursor, const TensorViews& views) {
  const JoinedFile& file = cursor.file();
  std::map<std::string, uint64_t> element_bytes;
  for (const auto& [name, view] : views) element_bytes[view.storage] = view.storage_type->bytes;
  ASSIGN_OR_RETURN(const Pickle keys, Pickle::Read(cursor, DescribesTensors));
  Storages storages;
  uint64_t offset = cursor.position();
  for (const PickleValue* key : keys.root().items) {
    const auto size = element_bytes.find(key->text);
    if (size == element_bytes.end()) return file.Damaged("holds data of no tensor that it names");
    uint64_t elements = 0;
    RETURN_IF_ERROR(file.ReadAt(offset, sizeof(elements), &elements));
    offset += sizeof(elements);
    if (elements > (file.size() - offset) / size->second) return file.CutShort("its data");
    storages[key->text] = {offset, elements * size->second};
    offset += elements * size->second;
  }
  return storages;
}

// Pickles of a magic number, a version, facts about the machine and the state dict.
absl::StatusOr<StoredTensors> ReadLegacy(const std::shared_ptr<const JoinedFile>& file) {
  constexpr uint64_t kLowBitsOfMagic = 0xa86a20f9469cfc6c;
  FileCursor cursor(*file);
  ASSIGN_OR_RETURN(const Pickle magic, Pickle::Read(cursor, DescribesTensors));
  if (static_cast<uint64_t>(magic.root().integer) != kLowBitsOfMagic) {
    return file->Damaged("is a pickle that torch.save did not write");
  }
  for (int i = 0; i < 2; ++i) RETURN_IF_ERROR(Pickle::Read(cursor, DescribesTensors).status());
  ASSIGN_OR_RETURN(const TensorViews views, ReadStateDict(cursor));
  ASSIGN_OR_RETURN(const Storages storages, ReadLegacyStorages(cursor, views));
  return Locate(views, storages, file);
}

}  // namespace

absl::StatusOr<StoredTensors> ReadTorchFile(const std::shared_ptr<const JoinedFile>& file) {
  ASSIGN_OR_RETURN(const std::string start, FileCursor(*file).Bytes(4));
  if (start == "PK\3\4") return ReadArchive(file);
  if (start.starts_with('\x80')) return ReadLegacy(file);
  return file->Damaged("does not start as a file from torch.save does");
}

}  // namespace sluice
