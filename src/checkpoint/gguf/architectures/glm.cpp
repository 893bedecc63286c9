#include <vector>

#include "checkpoint/gguf/architectures/architectures.h"
#include "checkpoint/gguf/decoder.h"

namespace nybble::gguf {
namespace {

// Puts the two halves of each head's turned columns back side by side.
std::vector<int> pairs_from_halves(const Translation& model, int heads) {
  const int size = model.head_size();
  const int turned = turned_columns(model);
  std::vector<int> order;
  for (int head = 0; head < heads; ++head) {
    for (int column = 0; column < size; ++column) {
      order.push_back(head * size +
                      (column < turned ? column % 2 * (turned / 2) + column / 2 : column));
    }
  }
  return order;
}

// GLM-4's vision models have sections, for which llama.cpp can only turn halves, so its converter
// moves the columns. In text, all the sections have the same position.
void undo_sections(Translation& model) {
  const std::vector<int> sections =
      model.file.metadata.integers(model.key("rope.dimension_sections"));
  if (sections.size() < 2 || sections[0] <= 0 || sections[1] <= 0) return;
  model.reorder_rows("blk.#.attn_q", pairs_from_halves(model, model.heads()));
  model.reorder_rows("blk.#.attn_k", pairs_from_halves(model, model.kv_heads()));
}

// The converter multiplies the base by rope_ratio, also for ChatGLM2-6B-32K, whose ratio of 16
// divides the positions.
void undo_ratio_of_chatglm2(Translation& model) {
  if (model.vocabulary() != 65024 || model.number("rope.freq_base") != 160000) return;
  model.config["rope_theta"] = 10000;
  model.config["rope_scaling"] = {{"rope_type", "linear"}, {"factor", 16}};
}

}  // namespace

// ChatGLM2, ChatGLM3 and GLM-4 all compute as transformers' Glm does.
void chatglm(Translation& model) {
  translate_decoder_settings(model);
  split_qkv(model);
  undo_sections(model);
  undo_ratio_of_chatglm2(model);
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
