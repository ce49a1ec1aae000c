#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "kernels/backend.h"

namespace sluice {

// A matrix with its optional bias.
struct OwnedProjection {
  std::unique_ptr<Weight> weight;
  std::unique_ptr<Tensor> bias;

  Projection view() const { return {weight.get(), bias.get()}; }
};

// Moves tensors from a checkpoint to back ends, and hashes every byte on the way.
class WeightLoader {
 public:
  // Matrices are converted to `dtype` if there is one, and otherwise keep their stored types.
  WeightLoader(const Checkpoint& checkpoint, std::optional<DType> dtype)
      : checkpoint_(checkpoint), dtype_(dtype) {}

  // `module` is a tensor's name without ".weight" or ".bias".
  bool HasModule(const std::string& module) const {
    return checkpoint_.Contains(module + ".weight");
  }
  absl::StatusOr<OwnedProjection> LoadProjection(Backend& backend, const std::string& module,
                                                 int outputs, int inputs, bool with_bias);
  absl::StatusOr<std::unique_ptr<Tensor>> LoadGain(Backend& backend, const std::string& module,
                                                   int size) {
    return LoadVector(backend, module + ".weight", size);
  }

  // Of all tensors loaded, whatever their order, sharding or back end.
  std::string Fingerprint() const;
  std::vector<std::string> UnusedTensors() const;
  uint64_t bytes_loaded() const { return bytes_loaded_; }

 private:
  absl::StatusOr<std::unique_ptr<Weight>> LoadMatrix(Backend& backend, const std::string& name,
                                                     int rows, int cols);
  absl::StatusOr<std::unique_ptr<Tensor>> LoadVector(Backend& backend, const std::string& name,
                                                     int size);

  const Checkpoint& checkpoint_;
  const std::optional<DType> dtype_;
  std::map<std::string, uint64_t> hashes_;
  uint64_t bytes_loaded_ = 0;
};

// A tensor of one row.
absl::StatusOr<std::unique_ptr<Tensor>> NewVector(Backend& backend, std::span<const float> values);

}  // namespace sluice
