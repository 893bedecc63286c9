#include <utility>

#include "models/decoder.h"
#include "models/families.h"
#include "models/mixture.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

class Mixtral final : public DecoderBuilder {
 public:
  using DecoderBuilder::DecoderBuilder;

 private:
  ValueId add_feed_forward(const Layer& layer, ValueId normed) override {
    const MixtureSpec mixture =
        read_mixture_spec(config(), {.experts = 8, .chosen = 2, .inner = spec().intermediate_size});
    return add_mixture(graph(), checkpoint(), layer.prefix, normed, mixture, spec().activation);
  }
};

}  // namespace

Network mixtral(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  DecoderSpec spec = read_decoder_spec(config, {.intermediate_size = 14336,
                                                .kv_heads = 8,
                                                .max_positions = 131072,
                                                .epsilon = 1e-5,
                                                .rotary = {.base = 1e6}});
  spec.windows.assign(spec.layers, read_window(config, 0));
  return Mixtral(std::move(spec), checkpoint).build();
}

}  // namespace nybble::models
