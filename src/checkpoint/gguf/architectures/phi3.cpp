#include "checkpoint/gguf/architectures/architectures.h"
#include "checkpoint/gguf/decoder.h"

namespace nybble::gguf {

void phi3(Translation& model) {
  translate_decoder_settings(model);
  if (const int window = model.count("attention.sliding_window").value_or(0); window > 0) {
    model.config["sliding_window"] = window;
  }
  split_qkv(model);
  model.rename({{"blk.#.attn_q", "model.layers.#.self_attn.qkv_proj*.0"},
                {"blk.#.attn_k", "model.layers.#.self_attn.qkv_proj*.1"},
                {"blk.#.attn_v", "model.layers.#.self_attn.qkv_proj*.2"},
                {"blk.#.ffn_up", "model.layers.#.mlp.gate_up_proj"}});
  model.rename(kLlamaModules);
}

}  // namespace nybble::gguf
