#include <cmath>
#include <string>
#include <vector>

#include "base/error.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

class ChatGlm1 final : public DecoderBuilder {
 public:
  using DecoderBuilder::DecoderBuilder;

 private:
  Norm norm(const std::string& module, int width) override {
    return read_norm(checkpoint(), module, NormKind::layer, spec().epsilon, width);
  }

  // The fused layer has one head's query, key and value, then the next head's.
  std::vector<Linear> query_key_value(const Layer& layer) override {
    const std::string module = layer.prefix + "attention.query_key_value";
    const int width = spec().hidden_size;
    return read_interleaved_linears(checkpoint(), {module}, 3 * width, width, true, 3,
                                    spec().head_size);
  }

  FeedForward feed_forward(const Layer& layer) override {
    const int inner = spec().intermediate_size;
    const int width = spec().hidden_size;
    return {
        .up = read_linear(checkpoint(), layer.prefix + "mlp.dense_h_to_4h", inner, width, true),
        .activation = Activation::gelu_tanh,
        .down = read_linear(checkpoint(), layer.prefix + "mlp.dense_4h_to_h", width, inner, true)};
  }

  // Each residual is the normed input, magnified.
  ValueId add_layer(const Layer& layer, ValueId hidden) override {
    const Scale magnify{static_cast<float>(std::sqrt(2 * spec().layers))};
    const auto join = [&](ValueId normed, ValueId branch) {
      return add_residual(graph(), graph().add(magnify, {normed}), branch);
    };
    ValueId normed = add_norm(layer.prefix + spec().names.mixer_norm, hidden);
    normed = add_norm(layer.prefix + spec().names.feed_forward_norm,
                      join(normed, add_mixer(layer, normed)));
    return join(normed, add_feed_forward(layer, normed));
  }
};

// Each half of a head turns as a head of its own, by its own axis.
Rotary two_axis_rotary(int head_size) {
  const int pairs = head_size / 4;
  FixedFrequencies both;
  std::vector<std::uint8_t> axes;
  for (const int axis : {0, 1}) {
    for (const float value : plain_frequencies(10000, pairs).values) {
      both.values.push_back(value);
      axes.push_back(static_cast<std::uint8_t>(axis));
    }
  }
  return {.frequencies = both, .axes = axes, .spacing = pairs};
}

}  // namespace

Network chatglm1(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  require_flag(config, "position_encoding_2d", true);
  DecoderSpec spec{
      .vocabulary = config.integer("vocab_size", kWidth).value_or(150528),
      .hidden_size = config.integer("hidden_size", kWidth).value_or(4096),
      .intermediate_size = config.integer("inner_hidden_size", kWidth).value_or(16384),
      .layers = config.integer("num_layers", kLayerCount).value_or(28),
      .heads = config.integer("num_attention_heads", kHeadCount).value_or(32),
      .epsilon = static_cast<float>(config.number("layernorm_epsilon", kEpsilon).value_or(1e-5)),
      .tied = true,
      .names = {.embedding = "transformer.word_embeddings",
                .layers = "transformer.layers",
                .final_norm = "transformer.final_layernorm",
                .output = "attention.dense"},
      .output_bias = true};
  spec.kv_heads = spec.heads;
  spec.head_size = spec.hidden_size / spec.heads;
  if (spec.hidden_size % spec.heads != 0) {
    config.reject("num_attention_heads", fmt::format("is {}, which does not divide hidden_size, {}",
                                                     spec.heads, spec.hidden_size));
  }
  check_heads(config, spec, "num_attention_heads", "", 4);
  spec.positions = {.rotary = two_axis_rotary(spec.head_size),
                    .context = config.integer("max_sequence_length", kTokenCount).value_or(2048)};
  Network network = ChatGlm1(spec, checkpoint).build();

  // [MASK], [gMASK] and <sop> lie so in both of the model's vocabularies.
  const int start = config.integer("bos_token_id", {0, kWidth.high}).value_or(150004);
  network.decoder.blank_filling =
      BlankFilling{.start_token = start,
                   .blank_tokens = {config.integer("gmask_token_id").value_or(start - 3),
                                    config.integer("mask_token_id").value_or(start - 4)}};
  return network;
}

}  // namespace nybble::models
