#include <cmath>

#include "models/decoder.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

// Llama with three scales.
class MiniCpm final : public DecoderBuilder {
 public:
  using DecoderBuilder::DecoderBuilder;

 private:
  double setting(const char* key) const { return config().number(key, kFactor).value_or(1); }

  ValueId scaled_branch(ValueId branch) {
    const double factor = setting("scale_depth") / std::sqrt(spec().layers);
    return graph().add(Scale{static_cast<float>(factor)}, {branch});
  }

  ValueId add_embedding(const Weight& table) override {
    return graph().add(Embed{.table = table, .scale = static_cast<float>(setting("scale_emb"))});
  }

  ValueId add_mixer(const Layer& layer, ValueId normed) override {
    return scaled_branch(DecoderBuilder::add_mixer(layer, normed));
  }

  ValueId add_feed_forward(const Layer& layer, ValueId normed) override {
    return scaled_branch(DecoderBuilder::add_feed_forward(layer, normed));
  }

  ValueId add_head(const Weight& head, ValueId normed) override {
    const Scale scale{static_cast<float>(setting("dim_model_base") / spec().hidden_size)};
    return DecoderBuilder::add_head(head, graph().add(scale, {normed}));
  }
};

}  // namespace

Network minicpm(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  if (config.integer("num_experts").value_or(0) != 0)
    refuse_setting(config, "num_experts", "MiniCPM's mixture of experts");
  refuse_setting(config, "sparse_config", "MiniCPM's sparse attention");
  DecoderSpec spec = read_decoder_spec(config, {.tied = true});
  spec.qkv_bias = spec.output_bias = config.flag("attention_bias").value_or(false);
  return MiniCpm(spec, checkpoint).build();
}

}  // namespace nybble::models
