#include "tests/checkpoint/fuzzing.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "engine/base/check.h"
#include "engine/base/limits.h"
#include "tests/support/test_files.h"

namespace sluice::fuzz {
namespace {

constexpr size_t kMostShapes = 12;
constexpr size_t kMostNames = 32;

bool Within(int64_t value, int64_t most) { return value >= 1 && value <= most; }

bool IsSmallMatrixOrVector(const Shape& shape) {
  return Within(std::ssize(shape), 2) && Within(shape.back(), 1024) &&
         (shape.size() == 1 || Within(shape.front(), 64));
}

void ReadWholeAndByRows(const MatrixSource& source) {
  const size_t row_bytes = source.row_bytes();
  std::vector<std::byte> whole(source.rows * row_bytes);
  SLUICE_CHECK(source.read(0, source.rows, whole.data()).ok());
  std::vector<std::byte> row(row_bytes);
  std::vector<float> values(source.cols);
  for (const int i : {source.rows - 1, source.rows / 2, 0}) {
    SLUICE_CHECK(source.read(i, 1, row.data()).ok());
    SLUICE_CHECK(std::equal(row.begin(), row.end(), &whole[i * row_bytes]));
  }
  DecodeRow(source.quantization.encoding, source.dtype, row.data(), source.cols, values.data());
}

}  // namespace

std::string FixtureBytes(const std::string& relative) {
  return ReadFile(test::FixturePath(relative)).value();
}

const std::filesystem::path& ModelFolder() {
  static const test::TempDir folder;
  return folder.path();
}

std::filesystem::path PutFile(const std::string& name, std::string_view bytes) {
  std::filesystem::path path = ModelFolder() / name;
  // Some file systems flush a file that is overwritten, which is slow.
  std::filesystem::remove(path);
  if (!bytes.empty()) test::WriteFile(path, bytes);
  return path;
}

bool Accepted(const absl::Status& status) {
  SLUICE_CHECK(status.ok() || status.message().find(ModelFolder().native()) != std::string::npos);
  return status.ok();
}

int ReadTensors(const Checkpoint& checkpoint, const StoredTensors& stored) {
  std::set<Shape> shapes;
  for (const auto& [name, tensor] : stored) {
    SLUICE_CHECK(tensor.file->Holds(tensor.offset, tensor.bytes));
    if (IsSmallMatrixOrVector(tensor.shape) && shapes.size() < kMostShapes) {
      shapes.insert(tensor.shape);
    }
  }
  std::vector<std::string> names = checkpoint.Names();
  names.resize(std::min(names.size(), kMostNames));
  int opened = 0;
  for (const std::string& name : names) {
    SLUICE_CHECK(checkpoint.Contains(name));
    for (const Shape& shape : shapes) {
      const absl::StatusOr<MatrixSource> source = checkpoint.Open(name, shape);
      if (!Accepted(source.status())) continue;
      SLUICE_CHECK(source->rows == (shape.size() == 1 ? 1 : shape.front()));
      SLUICE_CHECK(source->cols == shape.back());
      ReadWholeAndByRows(*source);
      ++opened;
      break;
    }
  }
  return opened;
}

void CheckConfig(const ModelConfig& config) {
  const ModelSpec& spec = config.spec;
  SLUICE_CHECK(Within(spec.layers, kMaxLayers) && Within(spec.vocab_size, kMaxVocabulary));
  SLUICE_CHECK(Within(spec.hidden, kMaxWidth) && Within(spec.intermediate, kMaxWidth));
  SLUICE_CHECK(Within(spec.query_heads, kMaxHeads) && Within(spec.kv_heads, spec.query_heads));
  SLUICE_CHECK(spec.query_heads % spec.kv_heads == 0);
  SLUICE_CHECK(Within(spec.head_dim, kMaxHeadDim) && spec.head_dim % 2 == 0);
  SLUICE_CHECK(Within(spec.max_positions, kMaxPositions));
  SLUICE_CHECK(spec.windows.empty() || std::ssize(spec.windows) == spec.layers);
  SLUICE_CHECK(Within(std::ssize(spec.rope_frequencies), spec.head_dim / 2));
  for (const float frequency : spec.rope_frequencies) SLUICE_CHECK(std::isfinite(frequency));
  SLUICE_CHECK(std::isfinite(spec.rope_scale) && spec.rope_scale > 0 && spec.norm_epsilon >= 0);
  for (const TokenId id : config.eos_ids) SLUICE_CHECK(id >= 0 && id < spec.vocab_size);
}

}  // namespace sluice::fuzz
