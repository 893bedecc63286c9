#include <algorithm>
#include <utility>

#include "models/decoder.h"
#include "models/families.h"
#include "models/mixture.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

class Qwen3Moe final : public DecoderBuilder {
 public:
  using DecoderBuilder::DecoderBuilder;

 private:
  ValueId add_feed_forward(const Layer& layer, ValueId normed) override {
    const int step = config().integer("decoder_sparse_step", kLayerCount).value_or(1);
    if ((layer.index + 1) % step != 0 ||
        std::ranges::count(config().integers("mlp_only_layers"), layer.index) > 0) {
      return DecoderBuilder::add_feed_forward(layer, normed);
    }
    const bool renormalized = config().flag("norm_topk_prob").value_or(false);
    const MixtureSpec mixture = read_mixture_spec(
        config(),
        {.experts = 128,
         .chosen = 8,
         .inner = config().integer("moe_intermediate_size", kWidth).value_or(768),
         .weighting = renormalized ? Weighting::softmax_of_chosen : Weighting::softmax_of_all});
    return add_mixture(graph(), checkpoint(), layer.prefix, normed, mixture, spec().activation);
  }
};

}  // namespace

Network qwen3_moe(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  DecoderSpec spec = read_decoder_spec(config, {.vocabulary = 151936,
                                                .hidden_size = 2048,
                                                .intermediate_size = 6144,
                                                .layers = 24,
                                                .kv_heads = 4,
                                                .max_positions = 32768,
                                                .stop_token = std::nullopt});
  spec.qkv_bias = spec.output_bias = config.flag("attention_bias").value_or(false);
  spec.head_norm = true;
  // Unlike Qwen3's, this window is on every layer.
  if (config.flag("use_sliding_window").value_or(false)) {
    spec.windows.assign(spec.layers, read_window(config, 4096));
  }
  return Qwen3Moe(std::move(spec), checkpoint).build();
}

}  // namespace nybble::models
