#pragma once

#include <optional>
#include <string_view>

#include "checkpoint/config.h"
#include "graph/rotary.h"

namespace nybble::models {

struct RotarySettings {
  Rotary rotary;
  int context = 0;  // the longest sequence that the scaling is meant for
};

// How a family reads its rotary settings. These are Llama's.
struct RotaryDefaults {
  double base = 10000;
  std::optional<double> fraction;  // partial_rotary_factor; unset if it has to be 1
  // The layer type to read, in a family whose types have different rotary settings. Older configs
  // give "sliding_attention" layers only a base, rope_local_base_freq.
  std::string_view layer_type;
  bool yarn_is_longrope = false;  // as in Phi-3's first configs
};

// From rope_theta with rope_scaling, or from rope_parameters, as transformers reads them; with the
// axes of mrope_section. `max_positions` is max_position_embeddings.
RotarySettings read_rotary(const Config& config, int head_size, int max_positions,
                           const RotaryDefaults& defaults = {});

// Pair i has the frequency base^(-i / pairs).
FixedFrequencies plain_frequencies(double base, int pairs);

}  // namespace nybble::models
