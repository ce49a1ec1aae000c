#include "engine/checkpoint/scaled_rows.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "engine/base/json.h"
#include "engine/base/rounding.h"

namespace sluice {
namespace {

// [128, 128], or "128x128" as early versions of compressed-tensors write it.
void AddBlock(const Json* size, std::vector<ScaleBlock>& blocks) {
  if (size == nullptr) return;
  ScaleBlock block;
  if (size->is_string()) {
    const std::pair<std::string, std::string> sides = absl::StrSplit(size->get<std::string>(), 'x');
    if (!absl::SimpleAtoi(sides.first, &block.rows)) return;
    if (!absl::SimpleAtoi(sides.second, &block.cols)) return;
  } else if (size->is_array() && size->size() == 2 && size->front().is_number_integer() &&
             size->back().is_number_integer()) {
    block = {size->front().get<int64_t>(), size->back().get<int64_t>()};
  }
  if (block.rows > 0 && block.cols > 0) blocks.push_back(block);
}

// How a tensor of scales covers its matrix.
struct ScaleLayout {
  Encoding encoding;
  int64_t rows_per_scale;
  Shape grid;
};

absl::StatusOr<ScaleLayout> LayoutOf(const std::string& name, const StoredTensor& scales,
                                     const StoredTensor& weight,
                                     const std::vector<ScaleBlock>& blocks) {
  const int64_t rows = weight.shape.front();
  const int64_t cols = weight.shape.back();
  const bool fp8 = weight.type != "I8";
  for (const ScaleBlock& block : blocks) {
    const Shape grid = {DivideUp<int64_t>(rows, block.rows), DivideUp<int64_t>(cols, block.cols)};
    if (!fp8 || scales.shape != grid) continue;
    if (block.cols == kFp8BlockColumns) return ScaleLayout{Encoding::kFp8Blocks, block.rows, grid};
    return absl::UnimplementedError(
        Message(Whereabouts(name, scales), " scales blocks of ", block.rows, " by ", block.cols,
                " weights, but blocks must be ", kFp8BlockColumns, " columns wide."));
  }
  const Encoding encoding = fp8 ? Encoding::kFp8 : Encoding::kInt8;
  if (scales.shape == Shape{rows} || scales.shape == Shape{rows, 1}) {
    return ScaleLayout{encoding, 1, {rows, 1}};
  }
  if (std::ranges::all_of(scales.shape, [](int64_t size) { return size == 1; })) {
    return ScaleLayout{encoding, rows, {1, 1}};
  }
  return InvalidArgument(Whereabouts(name, scales), " has shape ", ShapeText(scales.shape),
                         ", but weights of shape ", ShapeText(weight.shape),
                         " need one scale, one for each row, or one for each block that "
                         "config.json declares.");
}

// A row for each row of the grid.
absl::StatusOr<MatrixSource> OpenScales(const std::string& name, StoredTensor scales,
                                        const Shape& grid) {
  const std::optional<DType> dtype = FloatType(scales.type);
  if (!dtype) {
    return absl::UnimplementedError(Message(Whereabouts(name, scales), " has type ", scales.type,
                                            ". Scales must be BF16, F16 or F32."));
  }
  scales.shape = grid;
  return StoredRows(name, scales, *dtype);
}

absl::StatusOr<std::string> FindScales(const std::string& name, const StoredTensors& tensors) {
  const StoredTensor& weight = tensors.at(name);
  const std::string module = name.substr(0, name.rfind('.'));
  if (weight.type == "I8") {
    if (tensors.contains(module + ".SCB")) return module + ".SCB";
    return absl::UnimplementedError(
        Message(Whereabouts(name, weight), " has type I8, but there is no ", module,
                ".SCB. Of int8 checkpoints, only those of bitsandbytes are supported."));
  }
  // Despite its name, weight_scale_inv multiplies too.
  for (const char* suffix : {".weight_scale", ".weight_scale_inv"}) {
    if (tensors.contains(module + suffix)) return module + suffix;
  }
  return absl::NotFoundError(Message(Whereabouts(name, weight), " has type ", weight.type,
                                     ", but no file holds ", module, ".weight_scale or ", module,
                                     ".weight_scale_inv."));
}

// bitsandbytes once saved weights in the tiled orders of particular GPUs.
absl::Status CheckRowMajor(const std::string& name, const StoredTensors& tensors) {
  const auto found = tensors.find(name + "_format");
  if (found == tensors.end()) return absl::OkStatus();
  const StoredTensor& format = found->second;
  uint64_t code = 0;
  RETURN_IF_ERROR(
      format.file->ReadAt(format.offset, std::min<uint64_t>(format.bytes, sizeof(code)), &code));
  if (code == 0) return absl::OkStatus();
  return absl::UnimplementedError(
      Message(Whereabouts(found->first, format), " is ", code,
              ", but only 0, for row order, is supported. Quantize the original model instead."));
}

struct RowJoiner {
  absl::Status operator()(int first_row, int count, void* destination) const {
    if (count == 0) return absl::OkStatus();
    const auto first_scale = static_cast<int>(first_row / rows_per_scale);
    const auto scale_rows =
        static_cast<int>((first_row + count - 1) / rows_per_scale) - first_scale + 1;
    std::vector<std::byte> stored(scale_rows * scales.row_bytes());
    RETURN_IF_ERROR(scales.read(first_scale, scale_rows, stored.data()));
    std::vector<float> values(static_cast<size_t>(scale_rows) * scales.cols);
    DecodeFloats(scales.dtype, stored.data(), values.size(), values.data());

    // One read, and then the rows move apart, last first, to make room for their scales.
    RETURN_IF_ERROR(codes.read(first_row, count, destination));
    auto* rows = static_cast<std::byte*>(destination);
    const size_t code_bytes = codes.row_bytes();
    const size_t scale_bytes = scales.cols * sizeof(float);
    for (int i = count - 1; i >= 0; --i) {
      std::byte* row = rows + i * (code_bytes + scale_bytes);
      std::memmove(row, rows + i * code_bytes, code_bytes);
      const int64_t scale_row = (first_row + i) / rows_per_scale - first_scale;
      std::memcpy(row + code_bytes, &values[scale_row * scales.cols], scale_bytes);
    }
    return absl::OkStatus();
  }

  MatrixSource codes;
  MatrixSource scales;
  int64_t rows_per_scale;
};

}  // namespace

std::vector<ScaleBlock> ReadScaleBlocks(const std::filesystem::path& folder) {
  // Faults in the config are for its own reader to report.
  const Json config = ReadJsonFile(folder / "config.json").value_or(Json());
  std::vector<ScaleBlock> blocks;
  for (const char* key : {"quantization_config", "compression_config"}) {
    const Json* quantization = FindMember(config, key);
    if (quantization == nullptr) continue;
    AddBlock(FindMember(*quantization, "weight_block_size"), blocks);
    const Json* groups = FindMember(*quantization, "config_groups");
    if (groups == nullptr) continue;
    for (const Json& group : *groups) {
      const Json* weights = FindMember(group, "weights");
      if (weights != nullptr) AddBlock(FindMember(*weights, "block_structure"), blocks);
    }
  }
  return blocks;
}

absl::StatusOr<MatrixSource> ScaledRows(const std::string& name, const StoredTensors& tensors,
                                        const std::vector<ScaleBlock>& blocks) {
  const StoredTensor& weight = tensors.at(name);
  RETURN_IF_ERROR(CheckRowMajor(name, tensors));
  ASSIGN_OR_RETURN(const std::string scale_name, FindScales(name, tensors));
  const StoredTensor& stored_scales = tensors.at(scale_name);
  ASSIGN_OR_RETURN(const ScaleLayout layout, LayoutOf(scale_name, stored_scales, weight, blocks));
  ASSIGN_OR_RETURN(const MatrixSource scales, OpenScales(scale_name, stored_scales, layout.grid));
  ASSIGN_OR_RETURN(const MatrixSource codes, StoredRows(name, weight, DType::kFloat8));
  return MatrixSource{.rows = codes.rows,
                      .cols = codes.cols,
                      .dtype = DType::kFloat16,
                      .read = RowJoiner{codes, scales, layout.rows_per_scale},
                      .quantization = {.encoding = layout.encoding}};
}

}  // namespace sluice
