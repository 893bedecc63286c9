#include "checkpoint/gguf/architectures/architectures.h"
#include "checkpoint/gguf/translation.h"

namespace nybble::gguf {

void rename_as_gpt2(Translation& model) {
  model.rename({{"token_embd", "transformer.wte"},
                {"position_embd", "transformer.wpe"},
                {"output_norm", "transformer.ln_f"},
                {"output", "lm_head"},
                {"blk.#.attn_norm", "transformer.h.#.ln_1"},
                {"blk.#.attn_qkv", "transformer.h.#.attn.c_attn"},
                {"blk.#.attn_output", "transformer.h.#.attn.c_proj"},
                {"blk.#.ffn_norm", "transformer.h.#.ln_2"},
                {"blk.#.ffn_up", "transformer.h.#.mlp.c_fc"},
                {"blk.#.ffn_down", "transformer.h.#.mlp.c_proj"}});
}

void gpt2(Translation& model) {
  model.config.update({
      {"vocab_size", model.vocabulary()},
      {"n_embd", model.width()},
      {"n_head", model.heads()},
      {"n_layer", model.layers()},
      {"n_inner", model.size("feed_forward_length")},
      {"n_positions", model.size("context_length")},
      {"layer_norm_epsilon", model.required_number("attention.layer_norm_epsilon")},
      {"tie_word_embeddings", !model.has("output")},
  });
  rename_as_gpt2(model);
}

}  // namespace nybble::gguf
