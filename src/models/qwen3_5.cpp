// Qwen3.5's text model: three layers of the gated delta rule to each one of gated attention.

#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/mixture.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

class Qwen35 : public DecoderBuilder {
 public:
  using DecoderBuilder::DecoderBuilder;

 private:
  Norm norm(const std::string& module, int width) override {
    return with_gain_above_one(DecoderBuilder::norm(module, width));
  }

  ValueId add_mixer(const Layer& layer, ValueId normed) override {
    return attends(layer) ? add_gated_attention(layer, normed) : add_delta_net(layer, normed);
  }

  bool attends(const Layer& layer) const {
    const std::vector<std::string> types = config().texts("layer_types");
    if (types.empty()) {
      const int interval = config().integer("full_attention_interval", kLayerCount).value_or(4);
      return (layer.index + 1) % interval == 0;
    }
    if (std::ssize(types) != spec().layers) {
      config().reject("layer_types",
                      fmt::format("has {} entries for {} layers", types.size(), spec().layers));
    }
    const std::string& type = types[layer.index];
    if (type != "full_attention" && type != "linear_attention") {
      config().reject("layer_types",
                      fmt::format("has \"{}\", not full_attention or linear_attention", type),
                      ErrorKind::unsupported);
    }
    return type == "full_attention";
  }

  // q_proj has each head's queries, then that head's gates. The gates come fourth here.
  std::vector<Linear> query_key_value(const Layer& layer) override {
    const std::string module = layer.prefix + "self_attn.";
    const int size = spec().head_size;
    const int rows = 2 * spec().heads * size;
    std::vector<Linear> halves = read_interleaved_linears(
        checkpoint(), {module + "q_proj"}, rows, spec().hidden_size, spec().qkv_bias, 2, size);
    const auto linear = [&](const char* name) {
      return read_linear(checkpoint(), module + name, spec().kv_heads * size, spec().hidden_size,
                         spec().qkv_bias);
    };
    return {halves[0], linear("k_proj"), linear("v_proj"), halves[1]};
  }

  ValueId add_gated_attention(const Layer& layer, ValueId x) {
    const SelfAttention block = attention(layer);
    const ValueId heads = add_heads(graph(), x, x, block);
    return add_gated_output(layer, x, query_key_value(layer).back(), Activation::sigmoid, heads,
                            block.output);
  }

  ValueId add_delta_net(const Layer& layer, ValueId x) {
    const std::string module = layer.prefix + "linear_attn.";
    const int hidden = spec().hidden_size;
    DeltaRule rule{
        .key_heads = config().integer("linear_num_key_heads", kHeadCount).value_or(16),
        .value_heads = config().integer("linear_num_value_heads", kHeadCount).value_or(32),
        .key_size = config().integer("linear_key_head_dim", kHeadSize).value_or(128),
        .value_size = config().integer("linear_value_head_dim", kHeadSize).value_or(128),
        .tiled = config().flag("linear_value_heads_tiled").value_or(false)};
    rule.rates = checkpoint().vector(module + "A_log", rule.value_heads);
    for (float& rate : rule.rates) rate = std::exp(rate);
    rule.step_bias = checkpoint().vector(module + "dt_bias", rule.value_heads);
    const int values = rule.value_heads * rule.value_size;
    const int width = 2 * rule.key_heads * rule.key_size + values;

    const auto linear = [&](const char* name, int outputs, int inputs) {
      return read_linear(checkpoint(), module + name, outputs, inputs, false);
    };
    const auto add_per_head = [&](const char* name) {
      return graph().add(read_float_linear(checkpoint(), module + name, rule.value_heads, hidden),
                         {x});
    };
    ValueId mixed = graph().add(linear("in_proj_qkv", width, hidden), {x});
    const ValueId steps = add_per_head("in_proj_a");
    const ValueId strengths = add_per_head("in_proj_b");
    mixed = graph().add(read_filter(module + "conv1d.weight", width), {mixed});
    mixed = graph().add(Activate{spec().activation}, {mixed});
    // The one norm whose gains are stored as they are.
    const ValueId heads = graph().add(DecoderBuilder::norm(module + "norm", rule.value_size),
                                      {graph().add(rule, {mixed, steps, strengths})});
    return add_gated_output(layer, x, linear("in_proj_z", values, hidden), Activation::silu, heads,
                            linear("out_proj", hidden, values));
  }

  Convolve read_filter(const std::string& name, int width) {
    const int taps = config().integer("linear_conv_kernel_dim", {1, 16}).value_or(4);
    const std::vector<float> by_column = checkpoint().floats(name, {width, 1, taps});
    Convolve filter{taps, std::vector<float>(by_column.size())};
    for (std::size_t i = 0; i < by_column.size(); ++i) {
      filter.weights[i % taps * width + i / taps] = by_column[i];
    }
    return filter;
  }

  // output(activation(gate(x)) * heads)
  ValueId add_gated_output(const Layer& layer, ValueId x, const Linear& gate, Activation activation,
                           ValueId heads, const Linear& output) {
    if (layer.last) {
      x = pick_rows(graph(), x);
      heads = pick_rows(graph(), heads);
    }
    return graph().add(output, {graph().add(Gate{activation}, {graph().add(gate, {x}), heads})});
  }
};

class Qwen35Moe final : public Qwen35 {
 public:
  using Qwen35::Qwen35;

 private:
  ValueId add_feed_forward(const Layer& layer, ValueId normed) override {
    const auto size = [&](const char* key) { return config().integer(key, kWidth).value_or(512); };
    const MixtureSpec mixture = read_mixture_spec(
        config(), {.experts = 256, .chosen = 8, .inner = size("moe_intermediate_size")});
    const ValueId routed =
        add_mixture(graph(), checkpoint(), layer.prefix, normed, mixture, spec().activation);

    // Every row also takes the shared expert, weighted by a score of its own.
    const std::string module = layer.prefix + "mlp.shared_expert";
    const int hidden = spec().hidden_size;
    const Expert shared =
        read_expert(checkpoint(), module, size("shared_expert_intermediate_size"), hidden);
    const ValueId score =
        graph().add(read_float_linear(checkpoint(), module + "_gate", 1, hidden), {normed});
    const Experts always{{shared}, 1, Weighting::sigmoid, spec().activation};
    return graph().add(Add{}, {routed, graph().add(always, {normed, score})});
  }
};

// The published folders also hold a vision tower and a head for drafting, which are left unread.
template <typename Builder>
Network build_text_model(Checkpoint& whole, DecoderDefaults defaults) {
  const Config& outer = whole.config();
  const Config config = outer.has("text_config") ? outer.section("text_config") : outer;
  whole.ignore_prefix("model.visual.");
  whole.ignore_prefix("mtp.");
  const bool nested = whole.has("model.language_model.norm.weight");
  Checkpoint text = whole.view(config, {{"model.", nested ? "model.language_model." : "model."}});

  defaults.vocabulary = 248320;
  defaults.heads = 16;
  defaults.head_size = 256;
  defaults.max_positions = 32768;
  defaults.rotary.fraction = 0.25;
  defaults.stop_token = std::nullopt;
  DecoderSpec spec = read_decoder_spec(config, defaults);
  spec.tied = spec.tied || outer.flag("tie_word_embeddings").value_or(false);
  spec.qkv_bias = spec.output_bias = config.flag("attention_bias").value_or(false);
  spec.head_norm = true;
  require_flag(config, "attn_output_gate", true);
  return Builder(std::move(spec), text).build();
}

}  // namespace

Network qwen3_5(Checkpoint& checkpoint) {
  return build_text_model<Qwen35>(checkpoint, {.intermediate_size = 12288, .kv_heads = 4});
}

Network qwen3_5_moe(Checkpoint& checkpoint) {
  return build_text_model<Qwen35Moe>(checkpoint,
                                     {.hidden_size = 2048, .layers = 40, .kv_heads = 2});
}

}  // namespace nybble::models
