#include "engine/model/families.h"
#include "engine/model/rope.h"

namespace sluice {

ModelSpec ReadLlamaSpec(const ConfigReader& config) {
  ModelSpec spec;
  spec.layers = config.Integer("num_hidden_layers", 1, kMaxLayers);
  spec.hidden = config.Integer("hidden_size", 1, kMaxWidth);
  spec.intermediate = config.Integer("intermediate_size", 1, kMaxWidth);
  spec.query_heads = config.Integer("num_attention_heads", 1, kMaxHeads);
  spec.kv_heads = config.Integer("num_key_value_heads", 1, kMaxHeads, spec.query_heads);
  spec.head_dim = config.Integer("head_dim", 2, kMaxHeadDim, spec.hidden / spec.query_heads);
  spec.vocab_size = config.Integer("vocab_size", 1, kMaxVocabulary);
  spec.max_positions = config.Integer("max_position_embeddings", 2, kMaxPositions, 2048);
  spec.norm_epsilon = static_cast<float>(config.Number("rms_norm_eps", 0, 1, 1e-6));
  spec.attention_bias = config.Bool("attention_bias", false);
  spec.mlp_bias = config.Bool("mlp_bias", false);
  spec.tied_embeddings = config.Bool("tie_word_embeddings", false);
  spec.rope_frequencies = ReadRopeFrequencies(config, spec.head_dim);
  if (const std::string name = config.String("hidden_act", "silu");
      name != "silu" && name != "swish") {
    config.Refuse("hidden_act", R"(only "silu" is supported)");
  }
  spec.names = {
      .embedding = "model.embed_tokens",
      .final_norm = "model.norm",
      .head = "lm_head",
      .layers = "model.layers",
      .attention_norm = "input_layernorm",
      .query = "self_attn.q_proj",
      .key = "self_attn.k_proj",
      .value = "self_attn.v_proj",
      .attention_output = "self_attn.o_proj",
      .mlp_norm = "post_attention_layernorm",
      .gate = "mlp.gate_proj",
      .up = "mlp.up_proj",
      .down = "mlp.down_proj",
  };
  return spec;
}

}  // namespace sluice
