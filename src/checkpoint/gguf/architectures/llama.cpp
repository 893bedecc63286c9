#include <cmath>
#include <vector>

#include "checkpoint/gguf/architectures/architectures.h"
#include "checkpoint/gguf/decoder.h"

namespace nybble::gguf {

// Mistral and Mixtral go by this name too.
void llama(Translation& model) {
  translate_as_llama(model);
  const int window = model.count("attention.sliding_window").value_or(0);
  const int experts = model.count("expert_count").value_or(0);
  if (window > 0 || experts > 0) {
    model.config["model_type"] = experts > 0 ? "mixtral" : "mistral";
    model.config["sliding_window"] = window > 0 ? nlohmann::json(window) : nlohmann::json();
  }
  if (experts > 0) {
    model.config["num_local_experts"] = experts;
    split_experts(model);
  }
  model.rename(kLlamaModules);
}

void smollm3(Translation& model) {
  translate_as_llama(model);
  // Without it, both sides leave every fourth layer unturned.
  const std::vector<int> turned = model.file.metadata.integers(model.key("attention.rope_pattern"));
  if (!turned.empty()) model.config["no_rope_layers"] = turned;
  model.rename(kLlamaModules);
}

// The defaults are those of MiniCPM 1 and 2, whose first files lack the scales.
void minicpm(Translation& model) {
  translate_as_llama(model);
  const auto residual = model.number("residual_scale");
  const auto logits = model.file.metadata.number(model.key("logit_scale"), {1e-6, 1e6});
  model.config["scale_emb"] = model.number("embedding_scale").value_or(12);
  model.config["scale_depth"] = residual ? *residual * std::sqrt(model.layers()) : 1.4;
  model.config["dim_model_base"] = logits ? std::round(model.width() / *logits) : 256;
  model.rename(kLlamaModules);
}

}  // namespace nybble::gguf
