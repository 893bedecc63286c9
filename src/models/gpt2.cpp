#include <array>
#include <cmath>
#include <string>
#include <utility>

#include "base/error.h"
#include "models/blocks.h"
#include "models/families.h"
#include "models/outlier_head.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

// GPT-2's Conv1D is a linear layer whose matrix is stored transposed.
constexpr Layout kConv1d = Layout::inputs_by_outputs;

SelfAttention read_attention(Checkpoint& checkpoint, const std::string& module,
                             const Attention& attention) {
  const int width = attention.heads * attention.head_size;
  const std::vector<Linear> parts = read_linear_parts(
      checkpoint, module + ".c_attn", std::array{width, width, width}, width, true, kConv1d);
  return {.query = parts[0],
          .key = parts[1],
          .value = parts[2],
          .attention = attention,
          .output = read_linear(checkpoint, module + ".c_proj", width, width, true, kConv1d)};
}

float attention_scale(const Config& config, int head_size, int layer) {
  double scale = config.flag("scale_attn_weights").value_or(true) ? 1 / std::sqrt(head_size) : 1;
  if (config.flag("scale_attn_by_inverse_layer_idx").value_or(false)) scale /= layer + 1;
  return static_cast<float>(scale);
}

}  // namespace

Network gpt2(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  // transformers also takes each size under the name that other families use, and prefers that.
  const int width = read_size(config, "hidden_size", "n_embd", kWidth, 768);
  const int heads = read_size(config, "num_attention_heads", "n_head", kHeadCount, 12);
  const int layers = read_size(config, "num_hidden_layers", "n_layer", kLayerCount, 12);
  const int positions = read_size(config, "max_position_embeddings", "n_positions", kWidth, 1024);
  const int inner = config.integer("n_inner", kWidth).value_or(4 * width);
  const int head_size = width / heads;
  if (width % heads != 0) {
    config.reject("n_head", fmt::format("is {}, which does not divide n_embd, {}", heads, width));
  }
  const Activation activation =
      read_activation(config, "activation_function", Activation::gelu_tanh);
  const double epsilon = config.number("layer_norm_epsilon", kEpsilon).value_or(1e-5);
  const auto norm = [&](const std::string& module) {
    return read_norm(checkpoint, module, NormKind::layer, static_cast<float>(epsilon), width);
  };

  // The causal mask, which older checkpoints carry.
  checkpoint.ignore(".attn.bias");
  checkpoint.ignore(".attn.masked_bias");

  const TokenMatrices tokens = read_token_matrices(
      checkpoint, "transformer.wte", config.integer("vocab_size", kWidth).value_or(50257), width,
      config.flag("tie_word_embeddings").value_or(true));
  const Weight places = checkpoint.matrix("transformer.wpe.weight", positions, width);

  GraphBuilder graph;
  ValueId hidden =
      graph.add(Add{}, {graph.add(Embed{.table = tokens.embedding}),
                        graph.add(Embed{.table = places, .index = Embed::Index::position})});
  for (int layer = 0; layer < layers; ++layer) {
    const std::string module = fmt::format("transformer.h.{}", layer);
    const Attention attention{.heads = heads,
                              .kv_heads = heads,
                              .head_size = head_size,
                              .scale = attention_scale(config, head_size, layer)};
    const ValueId normed = graph.add(norm(module + ".ln_1"), {hidden});
    const SelfAttention block = read_attention(checkpoint, module + ".attn", attention);
    const bool last = layer == layers - 1;
    hidden = add_residual(graph, hidden, add_attention_branch(graph, normed, block, last));
    hidden = add_feed_forward(
        graph, hidden, norm(module + ".ln_2"),
        {.up = read_linear(checkpoint, module + ".mlp.c_fc", inner, width, true, kConv1d),
         .activation = activation,
         .down = read_linear(checkpoint, module + ".mlp.c_proj", width, inner, true, kConv1d)});
  }
  return {.decoder = finish_with_outlier_head(std::move(graph), hidden, norm("transformer.ln_f"),
                                              tokens.head, checkpoint),
          .layers = layers,
          .trained_context = positions,
          .default_stop_token = 50256};
}

}  // namespace nybble::models
