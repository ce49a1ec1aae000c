#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace sluice {

// A model's tensors by name. It must outlive the sources that it returns.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  virtual bool Contains(const std::string& name) const = 0;
  // Of the tensors that are stored, sorted.
  virtual std::vector<std::string> Names() const = 0;

  // The tensor, which must have this shape: {rows, cols}, or {cols} for a source of one row.
  virtual absl::StatusOr<MatrixSource> Open(const std::string& name,
                                            const std::vector<int64_t>& shape) const = 0;
};

// model.safetensors, or the shards that model.safetensors.index.json lists. Every header is
// checked against its file's size here, so a cut file fails before anything is loaded.
absl::StatusOr<std::unique_ptr<Checkpoint>> OpenSafetensors(const std::filesystem::path& folder);

// Every name, in any shape, filled with values that depend on the name and position alone.
std::unique_ptr<Checkpoint> NewDummyCheckpoint(DType dtype);

}  // namespace sluice
