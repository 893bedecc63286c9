#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "graph/backend.h"

namespace nybble::cpu {

inline constexpr ValueId kNone = -1;

// A Linear with the ops that follow it folded in; the fields are nodes of the graph.
struct FusedProduct {
  ValueId main = kNone;
  ValueId gated = kNone;
  std::optional<Activation> activation;
  ValueId residual = kNone;
  ValueId out = kNone;
};

// One node, or all the matrix products of one input. That input is then quantized once, and the
// products share one parallel region.
struct Step {
  ValueId node = kNone;  // for products, the first one's Linear
  std::vector<FusedProduct> products;
  bool feeds_only_picked_rows = false;
};

// Where a value lies in the scratch memory, in floats.
struct Place {
  std::size_t offset = 0;
  std::size_t stride = 0;
};

struct Program {
  std::vector<Step> steps;
  std::vector<Place> places;  // by value; values that are never live together share one
  std::size_t floats = 0;
};

Program lower(const Graph& graph, const Limits& limits);

}  // namespace nybble::cpu
