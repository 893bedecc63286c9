#include "checkpoint/gguf/architectures/architectures.h"
#include "checkpoint/gguf/decoder.h"

namespace nybble::gguf {

// ChatGLM2, ChatGLM3 and GLM-4 all compute as transformers' Glm does.
void chatglm(Translation& model) {
  translate_decoder_settings(model);
  split_qkv(model);
  model.config["model_type"] = "glm";
  model.config.emplace("partial_rotary_factor", 1.0);
  model.config["attention_bias"] = model.has("blk.#.attn_q.bias");
  model.rename({{"blk.#.ffn_up", "model.layers.#.mlp.gate_up_proj"}});
  model.rename(kLlamaModules);
}

void glm4(Translation& model) {
  chatglm(model);
  model.config["model_type"] = "glm4";
  model.rename({{"blk.#.post_attention_norm", "model.layers.#.post_self_attn_layernorm"},
                {"blk.#.post_ffw_norm", "model.layers.#.post_mlp_layernorm"}});
}

}  // namespace nybble::gguf
