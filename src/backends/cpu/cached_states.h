#pragma once

#include <vector>

#include "graph/backend.h"

namespace nybble::cpu {

// A state, and its exact channels: the outlier channels of its keys, which a quantized cache keeps
// in f16.
struct CachedState {
  StateSpec spec;
  std::vector<int> exact_channels;  // equally many for each head

  int exact() const {
    return spec.heads == 0 ? 0 : static_cast<int>(exact_channels.size()) / spec.heads;
  }
};

// One for each of the graph's states. A bias or a gain can make a few channels of the keys or the
// queries a hundred times the size of the others. Mixing spreads such a channel out, but the
// rounding error still grows with it, so a quantized cache leaves these out of its codes. Reads no
// weight matrix.
std::vector<CachedState> cached_states(const Graph& graph, CacheType type);

}  // namespace nybble::cpu
