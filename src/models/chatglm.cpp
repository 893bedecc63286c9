
#include "models/decoder.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

constexpr int kChatGlm2Vocabulary = 65024;
constexpr int kGlm4Vocabulary = 151329;  // before it is padded

// rope_ratio multiplies the base in GLM-4 and in ChatGLM3, whose long models have 50 and 500. In
// ChatGLM2-6B-32K, which has 16, it divides the positions.
FixedFrequencies read_frequencies(const Checkpoint& checkpoint, const DecoderSpec& spec) {
  const double ratio = checkpoint.config().number("rope_ratio", {1, kFactor.high}).value_or(1);
  const bool is_second = ratio == 16 && spec.vocabulary == kChatGlm2Vocabulary;
  const bool interpolates = read_variant(
      checkpoint, "transformer.encoder.layers.0.self_attention.query_key_value.weight",
      {.key = "rope_ratio_divides_positions",
       .likely = is_second,
       .certain = is_second || ratio == 1 || ratio == 50 || ratio == 500 ||
                  spec.vocabulary >= kGlm4Vocabulary,
       .true_if =
           "the model's code divides the positions by rope_ratio, as ChatGLM2-6B-32K's does"});
  FixedFrequencies frequencies =
      plain_frequencies(interpolates ? 10000 : 10000 * ratio, spec.head_size / 4);
  if (interpolates) {
    for (float& value : frequencies.values) value /= static_cast<float>(ratio);
  }
  return frequencies;
}

}  // namespace

// ChatGLM2, ChatGLM3 and GLM-4 in its first layout. The first ChatGLM has the same model_type.
Network chatglm(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  refuse_setting(config, "pre_seq_len", "a tuned prefix");
  if (config.integer("quantization_bit").value_or(0) != 0)
    refuse_setting(config, "quantization_bit", "ChatGLM's own quantization; use the float weights");
  refuse_setting(config, "vision_config", "GLM-4V's tower");
  if (config.has("position_encoding_2d") || config.has("inner_hidden_size")) {
    return chatglm1(checkpoint);
  }
  require_flag(config, "rmsnorm", true);
  require_flag(config, "post_layer_norm", true);
  require_flag(config, "apply_residual_connection_post_layernorm", false);

  DecoderSpec spec{
      .vocabulary = config.integer("padded_vocab_size", kWidth).value_or(kChatGlm2Vocabulary),
      .hidden_size = config.integer("hidden_size", kWidth).value_or(4096),
      .intermediate_size = config.integer("ffn_hidden_size", kWidth).value_or(13696),
      .layers = config.integer("num_layers", kLayerCount).value_or(28),
      .heads = config.integer("num_attention_heads", kHeadCount).value_or(32),
      .head_size = config.integer("kv_channels", kHeadSize).value_or(128),
      .epsilon = static_cast<float>(config.number("layernorm_epsilon", kEpsilon).value_or(1e-5)),
      .names = {.embedding = "transformer.embedding.word_embeddings",
                .layers = "transformer.encoder.layers",
                .final_norm = "transformer.encoder.final_layernorm",
                .head = "transformer.output_layer",
                .query_key_value = {"self_attention.query_key_value"},
                .output = "self_attention.dense",
                .gate_up = {"mlp.dense_h_to_4h"},
                .down = "mlp.dense_4h_to_h"}};
  spec.kv_heads = config.flag("multi_query_attention").value_or(false)
                      ? config.integer("multi_query_group_num", kHeadCount).value_or(1)
                      : spec.heads;
  check_heads(config, spec, "multi_query_group_num", "kv_channels", 4);
  spec.output_bias = spec.feed_forward_bias = config.flag("add_bias_linear").value_or(false);
  spec.qkv_bias = spec.output_bias || config.flag("add_qkv_bias").value_or(false);
  spec.positions = {.rotary = {.frequencies = read_frequencies(checkpoint, spec), .spacing = 1},
                    .context = config.integer("seq_length", kTokenCount).value_or(2048)};
  return build_decoder(spec, checkpoint);
}

}  // namespace nybble::models
