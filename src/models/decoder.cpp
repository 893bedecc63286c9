#include "models/decoder.h"

#include <array>
#include <cmath>
#include <string>
#include <utility>

#include "base/error.h"
#include "models/settings.h"

namespace nybble::models {

void check_heads(const Config& config, const DecoderSpec& spec, std::string_view kv_heads_key,
                 std::string_view size_key, int size_unit) {
  if (spec.heads % spec.kv_heads != 0) {
    config.reject(kv_heads_key, fmt::format("is {}, which does not divide num_attention_heads, {}",
                                            spec.kv_heads, spec.heads));
  }
  if (spec.head_size == 0 || spec.head_size % size_unit != 0 || spec.head_size > kHeadSize.high) {
    config.reject(
        config.has(size_key) ? size_key : "hidden_size / num_attention_heads",
        fmt::format("is {}, but a rotary head needs {} from {} to {}", spec.head_size,
                    size_unit == 2 ? "an even size" : fmt::format("a multiple of {}", size_unit),
                    size_unit, kHeadSize.high));
  }
}

DecoderSpec read_decoder_spec(const Config& config, const DecoderDefaults& defaults) {
  DecoderSpec spec{
      .vocabulary = config.integer("vocab_size", kWidth).value_or(defaults.vocabulary),
      .hidden_size = config.integer("hidden_size", kWidth).value_or(defaults.hidden_size),
      .intermediate_size =
          config.integer("intermediate_size", kWidth).value_or(defaults.intermediate_size),
      .layers = config.integer("num_hidden_layers", kLayerCount).value_or(defaults.layers),
      .heads = config.integer("num_attention_heads", kHeadCount).value_or(defaults.heads),
      .epsilon =
          static_cast<float>(config.number("rms_norm_eps", kEpsilon).value_or(defaults.epsilon)),
      .activation = read_activation(config, "hidden_act", Activation::silu),
      .tied = config.flag("tie_word_embeddings").value_or(defaults.tied),
      .stop_token = defaults.stop_token,
  };
  constexpr std::string_view kKvHeads = "num_key_value_heads";
  const int usual = config.is_null(kKvHeads) ? spec.heads : defaults.kv_heads.value_or(spec.heads);
  spec.kv_heads = config.integer(kKvHeads, kHeadCount).value_or(usual);
  spec.head_size = config.integer("head_dim", kHeadSize)
                       .value_or(defaults.head_size.value_or(spec.hidden_size / spec.heads));
  check_heads(config, spec, kKvHeads, "head_dim");
  spec.positions = read_rotary(
      config, spec.head_size,
      config.integer("max_position_embeddings", kTokenCount).value_or(defaults.max_positions),
      defaults.rotary);
  return spec;
}

DecoderBuilder::DecoderBuilder(DecoderSpec spec, Checkpoint& checkpoint)
    : spec_(std::move(spec)), checkpoint_(checkpoint) {}

Network DecoderBuilder::build() && {
  // Older checkpoints carry these, which follow from the settings.
  for (const std::string_view buffer : {"inv_freq", "cos_cached", "sin_cached"}) {
    checkpoint_.ignore(fmt::format("_emb.{}", buffer));
  }
  const TokenMatrices matrices = tokens();
  ValueId hidden = add_embedding(matrices.embedding);
  for (int index = 0; index < spec_.layers; ++index) {
    hidden = add_layer({.index = index,
                        .prefix = fmt::format("{}.{}.", spec_.names.layers, index),
                        .last = index == spec_.layers - 1},
                       hidden);
  }
  add_head(matrices.head, add_norm(spec_.names.final_norm, pick_rows(graph_, hidden)));
  return {.decoder = std::move(graph_).finish(),
          .layers = spec_.layers,
          .trained_context = spec_.positions.context,
          .default_stop_token = spec_.stop_token};
}

TokenMatrices DecoderBuilder::tokens() {
  return read_token_matrices(checkpoint_, spec_.names.embedding, spec_.vocabulary,
                             spec_.hidden_size, spec_.tied, spec_.names.head);
}

Norm DecoderBuilder::norm(const std::string& module, int width) {
  return read_norm(checkpoint_, module, NormKind::rms, spec_.epsilon, width);
}

std::vector<Linear> DecoderBuilder::query_key_value(const Layer& layer) {
  const int keys = spec_.kv_heads * spec_.head_size;
  return projections(layer, spec_.names.query_key_value,
                     std::array{spec_.heads * spec_.head_size, keys, keys}, spec_.qkv_bias);
}

SelfAttention DecoderBuilder::attention(const Layer& layer) {
  const auto head_norm = [&](const std::string& module) -> std::optional<Norm> {
    if (!spec_.head_norm) return std::nullopt;
    return norm(layer.prefix + module, spec_.head_size);
  };
  std::vector<Linear> parts = query_key_value(layer);
  return {.query = std::move(parts[0]),
          .key = std::move(parts[1]),
          .value = std::move(parts[2]),
          .query_norm = head_norm(spec_.names.query_norm),
          .key_norm = head_norm(spec_.names.key_norm),
          .rotary = spec_.positions.rotary,
          .attention = {.heads = spec_.heads,
                        .kv_heads = spec_.kv_heads,
                        .head_size = spec_.head_size,
                        .scale = static_cast<float>(1 / std::sqrt(spec_.head_size)),
                        .window = spec_.windows.empty() ? 0 : spec_.windows.at(layer.index)},
          .output = read_linear(checkpoint_, layer.prefix + spec_.names.output, spec_.hidden_size,
                                spec_.heads * spec_.head_size, spec_.output_bias)};
}

FeedForward DecoderBuilder::feed_forward(const Layer& layer) {
  const int inner = spec_.intermediate_size;
  const bool bias = spec_.feed_forward_bias;
  std::vector<Linear> parts =
      projections(layer, spec_.names.gate_up, std::array{inner, inner}, bias);
  return {.gate = std::move(parts[0]),
          .up = std::move(parts[1]),
          .activation = spec_.activation,
          .down = read_linear(checkpoint_, layer.prefix + spec_.names.down, spec_.hidden_size,
                              inner, bias)};
}

ValueId DecoderBuilder::add_embedding(const Weight& table) {
  return graph_.add(Embed{.table = table});
}

ValueId DecoderBuilder::add_layer(const Layer& layer, ValueId hidden) {
  const DecoderNames& names = spec_.names;
  const auto join = [&](ValueId branch, const std::string& after) {
    if (layer.last) branch = pick_rows(graph_, branch);
    if (!after.empty()) branch = add_norm(layer.prefix + after, branch);
    hidden = add_residual(graph_, hidden, branch);
  };
  join(add_mixer(layer, add_norm(layer.prefix + names.mixer_norm, hidden)), names.after_mixer_norm);
  join(add_feed_forward(layer, add_norm(layer.prefix + names.feed_forward_norm, hidden)),
       names.after_feed_forward_norm);
  return hidden;
}

ValueId DecoderBuilder::add_mixer(const Layer& layer, ValueId normed) {
  return add_attention_branch(graph_, normed, attention(layer), layer.last);
}

ValueId DecoderBuilder::add_feed_forward(const Layer& layer, ValueId normed) {
  return add_feed_forward_branch(graph_, normed, feed_forward(layer));
}

ValueId DecoderBuilder::add_head(const Weight& head, ValueId normed) {
  return graph_.add(Linear{.weight = head}, {normed});
}

ValueId DecoderBuilder::add_norm(const std::string& module, ValueId x) {
  return graph_.add(norm(module, spec_.hidden_size), {x});
}

std::vector<Linear> DecoderBuilder::projections(const Layer& layer,
                                                const std::vector<std::string>& modules,
                                                std::span<const int> outputs, bool bias) {
  if (modules.size() == 1) {
    return read_linear_parts(checkpoint_, layer.prefix + modules[0], outputs, spec_.hidden_size,
                             bias);
  }
  std::vector<Linear> parts;
  parts.reserve(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    parts.push_back(read_linear(checkpoint_, layer.prefix + modules.at(i), outputs[i],
                                spec_.hidden_size, bias));
  }
  return parts;
}

Network build_decoder(const DecoderSpec& spec, Checkpoint& checkpoint) {
  return DecoderBuilder(spec, checkpoint).build();
}

}  // namespace nybble::models
