#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "models/decoder.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

// Where the key is null or 0 there is no cap.
float read_soft_cap(const Config& config, std::string_view key, double fallback) {
  if (config.is_null(key)) return 0;
  return static_cast<float>(config.number(key, {0, kFactor.high}).value_or(fallback));
}

// Every `period`-th layer sees all tokens, and the others a window.
DecoderSpec read_gemma_spec(const Config& config, DecoderDefaults defaults, int period) {
  if (config.flag("use_bidirectional_attention").value_or(false)) {
    config.reject("use_bidirectional_attention", "is true, but Nybble runs Gemma only as a decoder",
                  ErrorKind::unsupported);
  }
  defaults.hidden_size = 2304;
  defaults.intermediate_size = 9216;
  defaults.layers = 26;
  defaults.heads = 8;
  defaults.kv_heads = 4;
  defaults.head_size = 256;
  defaults.tied = true;
  defaults.stop_token = 1;
  DecoderSpec spec = read_decoder_spec(config, defaults);
  spec.activation = read_activation(config, "hidden_activation", Activation::gelu_tanh);
  spec.qkv_bias = spec.output_bias = config.flag("attention_bias").value_or(false);
  spec.names.after_mixer_norm = "post_attention_layernorm";
  spec.names.feed_forward_norm = "pre_feedforward_layernorm";
  spec.names.after_feed_forward_norm = "post_feedforward_layernorm";
  spec.windows = read_layer_windows(config, spec.layers, read_window(config, 4096),
                                    [&](int layer) { return (layer + 1) % period != 0; });
  return spec;
}

class Gemma final : public DecoderBuilder {
 public:
  struct Extras {
    float score_cap = 0;
    float logit_cap = 0;
    std::optional<Rotary> windowed_rotary;
  };

  Gemma(const DecoderSpec& settings, Checkpoint& source, Extras extras)
      : DecoderBuilder(settings, source), extras_(std::move(extras)) {}

 private:
  Norm norm(const std::string& module, int width) override {
    return with_gain_above_one(DecoderBuilder::norm(module, width));
  }

  SelfAttention attention(const Layer& layer) override {
    SelfAttention block = DecoderBuilder::attention(layer);
    block.attention.scale = static_cast<float>(
        1 / std::sqrt(config().number("query_pre_attn_scalar", kFactor).value_or(256)));
    block.attention.soft_cap = extras_.score_cap;
    if (block.attention.window > 0 && extras_.windowed_rotary)
      block.rotary = extras_.windowed_rotary;
    return block;
  }

  ValueId add_embedding(const Weight& table) override {
    return graph().add(
        Embed{.table = table, .scale = static_cast<float>(std::sqrt(table.columns()))});
  }

  ValueId add_head(const Weight& head, ValueId normed) override {
    const ValueId logits = DecoderBuilder::add_head(head, normed);
    return extras_.logit_cap > 0 ? graph().add(SoftCap{extras_.logit_cap}, {logits}) : logits;
  }

  Extras extras_;
};

}  // namespace

Network gemma2(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  return Gemma(read_gemma_spec(config, {.vocabulary = 256000, .max_positions = 8192}, 2),
               checkpoint,
               {.score_cap = read_soft_cap(config, "attn_logit_softcapping", 50),
                .logit_cap = read_soft_cap(config, "final_logit_softcapping", 30)})
      .build();
}

// As in transformers, attn_logit_softcapping has no effect here.
Network gemma3_text(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  DecoderSpec spec =
      read_gemma_spec(config,
                      {.vocabulary = 262208,
                       .max_positions = 131072,
                       .rotary = {.base = 1e6, .layer_type = "full_attention"}},
                      config.integer("sliding_window_pattern", kLayerCount).value_or(6));
  spec.head_norm = true;
  const RotarySettings windowed = read_rotary(config, spec.head_size, spec.positions.context,
                                              {.layer_type = "sliding_attention"});
  return Gemma(spec, checkpoint,
               {.logit_cap = read_soft_cap(config, "final_logit_softcapping", 0),
                .windowed_rotary = windowed.rotary})
      .build();
}

// The text model alone, under the published names or those that transformers has in memory.
Network gemma3(Checkpoint& checkpoint) {
  for (const std::string outer : {"", "model."}) {
    checkpoint.ignore_prefix(outer + "vision_tower.");
    checkpoint.ignore_prefix(outer + "multi_modal_projector.");
  }
  const bool published = checkpoint.has("language_model.model.norm.weight");
  Checkpoint text =
      checkpoint.view(checkpoint.config().section("text_config"),
                      {published ? Checkpoint::Renaming{"", "language_model."}
                                 : Checkpoint::Renaming{"model.", "model.language_model."}});
  return gemma3_text(text);
}

}  // namespace nybble::models
