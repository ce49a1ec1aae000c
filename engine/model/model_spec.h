#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sluice {

// Where a family keeps its tensors. ".weight" or ".bias" completes each name, and a layer's names
// follow `layers` and the layer's number.
struct TensorNames {
  std::string embedding;
  std::string final_norm;
  std::string head;
  std::string layers;

  std::string attention_norm;
  std::string query;
  std::string key;
  std::string value;
  std::string attention_output;
  std::string mlp_norm;
  std::string gate;
  std::string up;
  std::string down;
};

// All that the decoder needs to know of a model, with every size validated.
struct ModelSpec {
  int layers = 0;
  int hidden = 0;
  int intermediate = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int vocab_size = 0;
  int max_positions = 0;
  float norm_epsilon = 0;
  bool attention_bias = false;
  bool mlp_bias = false;
  bool tied_embeddings = false;
  std::vector<float> rope_frequencies;  // Radians a position, for each rotated pair.
  TensorNames names;

  int query_width() const { return query_heads * head_dim; }
  int kv_width() const { return kv_heads * head_dim; }

  // The number of values in all matrices.
  double MatrixParameters() const;

  // Differs between specs that compute differently from the same tensors.
  std::string Identity() const;
};

}  // namespace sluice
