#include <string>
#include <vector>

#include "checkpoint/gguf/architectures/architectures.h"
#include "checkpoint/gguf/decoder.h"

namespace nybble::gguf {
namespace {

// A list of flags, or how many layers it takes until one sees the whole context.
std::vector<std::string> layer_types(const Translation& model, int usual_period) {
  std::vector<int> sliding =
      model.file.metadata.integers(model.key("attention.sliding_window_pattern"), {.low = 0});
  if (sliding.size() <= 1) {
    const int period = sliding.empty() ? usual_period : sliding.front();
    sliding.resize(model.layers());
    for (int layer = 0; layer < model.layers(); ++layer) {
      sliding[layer] = period == 0 || (layer + 1) % period != 0 ? 1 : 0;
    }
  }
  std::vector<std::string> types(sliding.size(), "full_attention");
  for (std::size_t layer = 0; layer < types.size(); ++layer) {
    if (sliding[layer] != 0) types[layer] = "sliding_attention";
  }
  return types;
}

// The file lacks the queries' scale. As in llama.cpp, the count of layers tells the 27B model,
// which alone does not take it from the size of a head.
void translate_as_gemma(Translation& model, int layers_of_27b) {
  translate_decoder_settings(model, 1e-6);  // Ollama's Gemma 3 files with a tower have no epsilon
  model.config["query_pre_attn_scalar"] =
      model.layers() == layers_of_27b ? model.width() / model.heads() : model.head_size();
  model.config["hidden_activation"] = "gelu_pytorch_tanh";
  split_qkv(model);
  model.rename({{"blk.#.post_attention_norm", "model.layers.#.post_attention_layernorm"},
                {"blk.#.ffn_norm", "model.layers.#.pre_feedforward_layernorm"},
                {"blk.#.post_ffw_norm", "model.layers.#.post_feedforward_layernorm"}});
  model.rename(kLlamaModules);
  model.change_values("norm.weight", less_one);
}

// Ollama's converter has other keys for the bases or none, and leaves out the scaling of the 4B,
// 12B and 27B models, which Ollama knows by their layers. It writes a cap that Gemma 3 does not
// have, and keeps the tower in the file.
void mend_as_from_ollama(Translation& model) {
  if (const auto base = model.number("rope.global.freq_base")) {
    model.config["rope_theta"] = *base;
    model.config.erase("final_logit_softcapping");
  }
  if (const auto base = model.number("rope.local.freq_base")) {
    model.config["rope_local_base_freq"] = *base;
  }
  const bool states_scaling = model.file.metadata.has(model.key("rope.scaling.type")) ||
                              model.config.contains("rope_scaling");
  const int layers = model.layers();
  if (!states_scaling && (layers == 34 || layers == 48 || layers == 62)) {
    model.config["rope_scaling"] = {{"rope_type", "linear"}, {"factor", 8}};
  }
  std::erase_if(model.tensors, [](const auto& entry) {
    return entry.first.starts_with("v.") || entry.first.starts_with("mm.");
  });
}

}  // namespace

void gemma2(Translation& model) {
  translate_as_gemma(model, 46);
  model.config["sliding_window"] = model.optional_size("attention.sliding_window").value_or(4096);
  model.config["layer_types"] = layer_types(model, 2);
  model.config["attn_logit_softcapping"] = model.number("attn_logit_softcapping").value_or(50);
  model.config["final_logit_softcapping"] = model.number("final_logit_softcapping").value_or(30);
}

void gemma3(Translation& model) {
  translate_as_gemma(model, 62);
  const int window = model.count("attention.sliding_window").value_or(0);
  if (window > 0) model.config["sliding_window"] = window;
  model.config["layer_types"] = layer_types(model, window > 0 ? 6 : 1);
  model.config["rope_local_base_freq"] = model.number("rope.freq_base_swa").value_or(10000);
  if (const double cap = model.number("final_logit_softcapping").value_or(0); cap != 0) {
    model.config["final_logit_softcapping"] = cap;
  }
  if (!model.number("rope.freq_base") || model.number("rope.local.freq_base")) {
    mend_as_from_ollama(model);
  }
}

}  // namespace nybble::gguf
