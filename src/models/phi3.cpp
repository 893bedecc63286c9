#include <variant>

#include "models/decoder.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {

Network phi3(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  DecoderSpec spec = read_decoder_spec(config, {.vocabulary = 32064,
                                                .hidden_size = 3072,
                                                .intermediate_size = 8192,
                                                .max_positions = 4096,
                                                .epsilon = 1e-5,
                                                .rotary = {.fraction = 1, .yarn_is_longrope = true},
                                                .stop_token = 32000});
  spec.names.query_key_value = {"self_attn.qkv_proj"};
  spec.names.gate_up = {"mlp.gate_up_proj"};
  spec.windows.assign(spec.layers, read_window(config, 0));
  // Queries with the long frequencies make nonsense of keys that were cached with the short ones.
  if (auto* switched = std::get_if<SwitchedFrequencies>(&spec.positions.rotary.frequencies)) {
    switched->restarts = true;
  }
  return build_decoder(spec, checkpoint);
}

}  // namespace nybble::models
