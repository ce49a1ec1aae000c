#include "engine/model/model_spec.h"

#include "absl/strings/str_format.h"

namespace sluice {

double ModelSpec::MatrixParameters() const {
  const double layer_rows = 2.0 * query_width() + 2.0 * kv_width() + 3.0 * intermediate;
  return (layer_rows * layers + (tied_embeddings ? 1.0 : 2.0) * vocab_size) * hidden;
}

std::string ModelSpec::Identity() const {
  std::string identity = absl::StrFormat("%d %d %d %d %d %a", layers, hidden, query_heads, kv_heads,
                                         head_dim, norm_epsilon);
  for (const float frequency : rope_frequencies) absl::StrAppendFormat(&identity, " %a", frequency);
  return identity;
}

}  // namespace sluice
