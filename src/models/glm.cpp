#include "models/decoder.h"
#include "models/families.h"

namespace nybble::models {
namespace {

DecoderSpec read_glm_spec(const Config& config) {
  DecoderSpec spec = read_decoder_spec(config, {.vocabulary = 151552,
                                                .intermediate_size = 13696,
                                                .layers = 40,
                                                .kv_heads = 2,
                                                .head_size = 128,
                                                .max_positions = 131072,
                                                .epsilon = 1.5625e-7,
                                                .rotary = {.fraction = 0.5},
                                                .stop_token = 151329});
  spec.positions.rotary.spacing = 1;
  spec.qkv_bias = config.flag("attention_bias").value_or(true);
  spec.names.gate_up = {"mlp.gate_up_proj"};
  return spec;
}

}  // namespace

Network glm(Checkpoint& checkpoint) {
  return build_decoder(read_glm_spec(checkpoint.config()), checkpoint);
}

Network glm4(Checkpoint& checkpoint) {
  DecoderSpec spec = read_glm_spec(checkpoint.config());
  spec.names.after_mixer_norm = "post_self_attn_layernorm";
  spec.names.after_feed_forward_norm = "post_mlp_layernorm";
  return build_decoder(spec, checkpoint);
}

}  // namespace nybble::models
