#include <utility>
#include <vector>

#include "base/error.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

// For each layer, 1 if it turns its queries and keys and 0 if it has no positions.
std::vector<int> read_rotated_layers(const Config& config, int layers) {
  std::vector<int> rotated = config.integers("no_rope_layers", {0, 1});
  if (!config.has("no_rope_layers")) {
    const int interval = config.integer("no_rope_layer_interval", kLayerCount).value_or(4);
    for (int layer = 1; layer <= layers; ++layer) rotated.push_back(layer % interval != 0 ? 1 : 0);
  }
  if (std::cmp_less(rotated.size(), layers)) {
    config.reject("no_rope_layers",
                  fmt::format("has {} entries, but there are {} layers", rotated.size(), layers));
  }
  return rotated;
}

class SmolLm3 final : public DecoderBuilder {
 public:
  SmolLm3(const DecoderSpec& settings, Checkpoint& source, std::vector<int> rotated)
      : DecoderBuilder(settings, source), rotated_(std::move(rotated)) {}

 private:
  SelfAttention attention(const Layer& layer) override {
    SelfAttention block = DecoderBuilder::attention(layer);
    if (rotated_[layer.index] == 0) block.rotary.reset();
    return block;
  }

  std::vector<int> rotated_;
};

}  // namespace

Network smollm3(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  DecoderSpec spec = read_decoder_spec(config, {.vocabulary = 128256,
                                                .hidden_size = 2048,
                                                .layers = 36,
                                                .heads = 16,
                                                .kv_heads = 4,
                                                .max_positions = 32768,
                                                .tied = true,
                                                .rotary = {.base = 2e6},
                                                .stop_token = 128001});
  spec.qkv_bias = spec.output_bias = config.flag("attention_bias").value_or(false);
  spec.feed_forward_bias = config.flag("mlp_bias").value_or(false);
  const std::vector<int> rotated = read_rotated_layers(config, spec.layers);
  const bool slides = config.flag("use_sliding_window").value_or(false);
  spec.windows = read_layer_windows(config, spec.layers, read_window(config, 0),
                                    [&](int layer) { return slides && rotated[layer] == 0; });
  return SmolLm3(spec, checkpoint, rotated).build();
}

}  // namespace nybble::models
