// Yuan2: Llama, but queries and keys come from a filter over the last three rows.

#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "models/decoder.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

constexpr int kYuanDocumentEnd = 77185;  // <eod>

class Yuan final : public DecoderBuilder {
 public:
  using DecoderBuilder::DecoderBuilder;

 private:
  // Through q_proj and on through k_proj, each head's queries come before its keys.
  std::vector<Linear> query_key_value(const Layer& layer) override {
    const std::string module = layer.prefix + "self_attn.";
    const int hidden = spec().hidden_size;
    const int rows = spec().heads * spec().head_size;
    std::vector<Linear> parts =
        read_interleaved_linears(checkpoint(), {module + "q_proj", module + "k_proj"}, rows, hidden,
                                 false, 2, spec().head_size);
    parts.push_back(read_linear(checkpoint(), module + "v_proj", rows, hidden, false));
    return parts;
  }

  ValueId add_mixer(const Layer& layer, ValueId normed) override {
    const std::string module = layer.prefix + "self_attn.lf_gate.";
    const int hidden = spec().hidden_size;
    const ValueId narrow = add_convolution(module + "conv1", normed, hidden / 2);
    const ValueId wide = add_convolution(module + "conv2", narrow, hidden);
    const ValueId filtered = graph().add(
        read_norm(checkpoint(), module + "output_layernorm", NormKind::rms, 1e-6F, hidden),
        {graph().add(Add{}, {wide, normed})});
    const SelfAttention block = attention(layer);
    const ValueId heads = add_heads(graph(), filtered, normed, block);
    return graph().add(block.output, {layer.last ? pick_rows(graph(), heads) : heads});
  }

  // Two taps that each mix all the columns: a product for the row, and one for the row before.
  ValueId add_convolution(const std::string& module, ValueId x, int outputs) {
    const int inputs = graph().width(x);
    const auto tap = [&](std::size_t index, const char* label) {
      return checkpoint().derived_matrix(
          module + ".weight", {outputs, inputs, 2, 1}, label, inputs,
          [index](std::span<const float> stored, std::span<float> derived) {
            for (std::size_t i = 0; i < derived.size(); ++i) derived[i] = stored[2 * i + index];
          });
    };
    Convolve delay{.taps = 2, .weights = std::vector<float>(inputs, 1)};
    delay.weights.resize(2 * delay.weights.size(), 0);
    const ValueId earlier = graph().add(Linear{tap(0, "earlier")}, {graph().add(delay, {x})});
    const Linear own{tap(1, "own"), checkpoint().vector(module + ".bias", outputs)};
    return graph().add(Add{}, {earlier, graph().add(own, {x})});
  }
};

}  // namespace

Network yuan(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  refuse_setting(config, "moe_config", "Yuan2-M32's attention router");
  require_flag(config, "use_shareqk", false);
  DecoderSpec spec = read_decoder_spec(config, {.vocabulary = 135040,
                                                .hidden_size = 2048,
                                                .intermediate_size = 8192,
                                                .layers = 24,
                                                .max_positions = 8192,
                                                .tied = true,
                                                .stop_token = kYuanDocumentEnd});
  spec.names.gate_up = {"mlp.up_proj", "mlp.gate_proj"};  // the first is the activated one
  Network network = Yuan(std::move(spec), checkpoint).build();
  // The publisher's code applies the first setting only with the second.
  if (config.flag("reset_attention_mask").value_or(false) &&
      config.flag("reset_position_ids").value_or(true)) {
    network.decoder.document_end = config.integer("eod_token").value_or(kYuanDocumentEnd);
  }
  return network;
}

}  // namespace nybble::models
