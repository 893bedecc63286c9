#include <cmath>
#include <string>
#include <vector>

#include "checkpoint/gguf/architectures/architectures.h"
#include "checkpoint/gguf/decoder.h"

namespace nybble::gguf {
namespace {

std::vector<std::string> layer_types(const Translation& model) {
  std::vector<std::string> types;
  for (int layer = 0; layer < model.layers(); ++layer) {
    const bool linear = model.file.tensors.contains("blk." + std::to_string(layer) + ".ssm_a");
    types.emplace_back(linear ? "linear_attention" : "full_attention");
  }
  return types;
}

void translate_linear_attention(Translation& model) {
  constexpr Range<int> kSmall{1, 4096};
  const auto size = [&](const char* name) {
    const Config& metadata = model.file.metadata;
    return metadata.required(model.key(name), metadata.integer(model.key(name), kSmall));
  };
  const int key_heads = size("ssm.group_count");
  const int value_heads = size("ssm.time_step_rank");
  const int key_size = size("ssm.state_size");
  const int values = model.size("ssm.inner_size");
  model.config.update({
      {"linear_conv_kernel_dim", size("ssm.conv_kernel")},
      {"linear_num_key_heads", key_heads},
      {"linear_num_value_heads", value_heads},
      {"linear_key_head_dim", key_size},
      {"linear_value_head_dim", values / value_heads},
      // The converter deals the value heads out to the key heads in turn. That cannot be undone
      // in the columns of a quantized ssm_out, where two heads share their scales.
      {"linear_value_heads_tiled", true},
  });
  model.split_rows("blk.#.attn_qkv_gate", {{"blk.#.attn_qkv", 2 * key_heads * key_size + values},
                                           {"blk.#.attn_gate", values}});
  model.split_rows("blk.#.ssm_beta_alpha",
                   {{"blk.#.ssm_beta", value_heads}, {"blk.#.ssm_alpha", value_heads}});
  // Only in these layers: in the others, attn_qkv is a fused attn_q, attn_k and attn_v.
  for (int layer = 0; layer < model.layers(); ++layer) {
    const std::string number = std::to_string(layer);
    if (!model.tensors.contains("blk." + number + ".ssm_a")) continue;
    model.rename(
        {{"blk." + number + ".attn_qkv", "model.layers." + number + ".linear_attn.in_proj_qkv"}});
  }
  model.change_values(".ssm_a", [](float rate) { return std::log(-rate); });
  model.rename({{"blk.#.attn_gate", "model.layers.#.linear_attn.in_proj_z"},
                {"blk.#.ssm_beta", "model.layers.#.linear_attn.in_proj_b"},
                {"blk.#.ssm_alpha", "model.layers.#.linear_attn.in_proj_a"},
                {"blk.#.ssm_a", "model.layers.#.linear_attn.A_log"},
                {"blk.#.ssm_dt.bias", "model.layers.#.linear_attn.dt_bias"},
                {"blk.#.ssm_conv1d", "model.layers.#.linear_attn.conv1d"},
                {"blk.#.ssm_out", "model.layers.#.linear_attn.out_proj"}});
}

}  // namespace

void qwen35(Translation& model) {
  translate_decoder_settings(model);
  model.config.emplace("partial_rotary_factor", 1.0);
  model.config["layer_types"] = layer_types(model);
  translate_linear_attention(model);
  split_qkv(model, /*queries=*/2);  // a query and its gate
  model.rename({{"blk.#.post_attention_norm", "model.layers.#.post_attention_layernorm"}});
  model.rename(kLlamaModules);
  model.rename({{"blk.#.ssm_norm", "model.layers.#.linear_attn.norm"}});
  for (const char* norm : {"layernorm.weight", "_norm.weight", "model.norm.weight"}) {
    model.change_values(norm, less_one);  // all but the linear attention's
  }
}

void qwen35moe(Translation& model) {
  split_experts(model);
  qwen35(model);
  model.config["num_experts"] = model.size("expert_count");
  model.config["moe_intermediate_size"] = model.size("expert_feed_forward_length");
  model.config["shared_expert_intermediate_size"] = model.size("expert_shared_feed_forward_length");
  model.rename({{"blk.#.ffn_gate_shexp", "model.layers.#.mlp.shared_expert.gate_proj"},
                {"blk.#.ffn_up_shexp", "model.layers.#.mlp.shared_expert.up_proj"},
                {"blk.#.ffn_down_shexp", "model.layers.#.mlp.shared_expert.down_proj"},
                {"blk.#.ffn_gate_inp_shexp", "model.layers.#.mlp.shared_expert_gate"}});
  model.make_matrix("model.layers.#.mlp.shared_expert_gate.weight");
}

}  // namespace nybble::gguf
