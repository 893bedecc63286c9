#include <vector>

#include "checkpoint/gguf/architectures/architectures.h"
#include "checkpoint/gguf/decoder.h"

namespace nybble::gguf {

void qwen(Translation& model) {
  translate_decoder_settings(model);
  // The file's length is the stretched one, but llama.cpp stretches nothing, and neither does this.
  model.config.update({
      {"kv_channels", model.head_size()},
      {"layer_norm_epsilon", model.config["rms_norm_eps"]},
      {"rotary_emb_base", model.config["rope_theta"]},
      {"seq_length", model.config["max_position_embeddings"]},
      {"use_dynamic_ntk", false},
      {"use_logn_attn", false},
  });
  model.rename(
      {{"blk.#.ffn_up", "transformer.h.#.mlp.w1"}, {"blk.#.ffn_gate", "transformer.h.#.mlp.w2"}});
  rename_as_gpt2(model);
}

// Qwen3 too.
void qwen2(Translation& model) {
  translate_decoder_settings(model);
  split_qkv(model);
  model.config["attention_bias"] = model.has("blk.#.attn_q.bias");
  model.rename(kLlamaModules);
}

// The text model of Qwen2-VL and 2.5-VL.
void qwen2vl(Translation& model) {
  qwen2(model);
  model.config.emplace("rope_theta", 1e6);
  std::vector<int> pairs = model.file.metadata.integers(model.key("rope.dimension_sections"));
  pairs.resize(3);  // for a picture's time, row and column; llama.cpp has a fourth axis, with none
  nlohmann::json& scaling = model.config["rope_scaling"];
  scaling.emplace("rope_type", "default");
  scaling["mrope_section"] = pairs;
}

void qwen3moe(Translation& model) {
  split_experts(model);
  qwen2(model);
  model.config["num_experts"] = model.size("expert_count");
  model.config["moe_intermediate_size"] = model.size("expert_feed_forward_length");
  model.config["norm_topk_prob"] = true;
}

}  // namespace nybble::gguf
