#include "base/error.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

class Qwen final : public DecoderBuilder {
 public:
  Qwen(const DecoderSpec& settings, Checkpoint& source, int logarithmic_from)
      : DecoderBuilder(settings, source), logarithmic_from_(logarithmic_from) {}

 private:
  SelfAttention attention(const Layer& layer) override {
    SelfAttention block = DecoderBuilder::attention(layer);
    Rotary& queries = block.query_rotary.emplace(spec().positions.rotary);
    queries.logarithmic_from = logarithmic_from_;
    return block;
  }

  int logarithmic_from_;
};

}  // namespace

Network qwen(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  refuse_setting(config, "visual", "Qwen-VL's tower");
  refuse_setting(config, "audio", "Qwen-Audio's tower");
  if (config.number("rotary_pct").value_or(1) != 1) {
    config.reject("rotary_pct", "must be 1 in this family", ErrorKind::unsupported);
  }
  // The first release has other names for most sizes.
  DecoderSpec spec{
      .vocabulary = config.integer("vocab_size", kWidth).value_or(151936),
      .hidden_size = read_size(config, "hidden_size", "n_embd", kWidth, 4096),
      // Counts the gate and the up projection together.
      .intermediate_size =
          read_size(config, "intermediate_size", "ffn_hidden_size", {2, kWidth.high}, 22016) / 2,
      .layers = read_size(config, "num_hidden_layers", "n_layer", kLayerCount, 32),
      .heads = read_size(config, "num_attention_heads", "n_head", kHeadCount, 32),
      .head_size = config.integer("kv_channels", kHeadSize).value_or(128),
      .epsilon = static_cast<float>(config.number("layer_norm_epsilon", kEpsilon).value_or(1e-6)),
      .tied = config.flag("tie_word_embeddings").value_or(false),
      .stop_token = 151643,
      .names = {.embedding = "transformer.wte",
                .layers = "transformer.h",
                .final_norm = "transformer.ln_f",
                .mixer_norm = "ln_1",
                .query_key_value = {"attn.c_attn"},
                .output = "attn.c_proj",
                .feed_forward_norm = "ln_2",
                .gate_up = {"mlp.w2", "mlp.w1"},
                .down = "mlp.c_proj"},
      .qkv_bias = true};
  spec.kv_heads = spec.heads;
  check_heads(config, spec, "num_attention_heads", "kv_channels");
  spec.output_bias = spec.feed_forward_bias = !config.flag("no_bias").value_or(true);

  const int trained = config.integer("seq_length", {2, kTokenCount.high}).value_or(2048);
  const double base = config.number("rotary_emb_base", kRotaryBase).value_or(10000);
  const int pairs = spec.head_size / 2;
  spec.positions = {.rotary = {plain_frequencies(base, pairs)}, .context = trained};
  if (config.flag("use_dynamic_ntk").value_or(true)) {
    spec.positions = {
        .rotary = {SteppedFrequencies{trained, pairs, base}},
        .context = read_size(config, "max_position_embeddings", "n_positions", kTokenCount, 8192)};
  }
  checkpoint.ignore(".attn.masked_bias");
  return Qwen(spec, checkpoint, config.flag("use_logn_attn").value_or(true) ? trained : 0).build();
}

}  // namespace nybble::models
