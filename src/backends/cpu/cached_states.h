#pragma once

#include <vector>

#include "graph/backend.h"

namespace nybble::cpu {

// A state, and which channels of its keys stay in f16 beside the codes.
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
