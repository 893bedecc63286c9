#pragma once

#include <vector>

#include "backends/openvino/ir.h"
#include "graph/backend.h"

namespace nybble::openvino {

// The sizes that a graph is compiled for.
struct Shapes {
  int chunk = 0;       // the most rows in one pass of the body
  int head_chunk = 0;  // and of the head
  int frames = 0;      // the most pages that one pass reads
  int reach = 0;       // the widest window; 0 if any state has none
  bool folds = false;  // the NPU plug-in compiles one layer, and reuses it for all
  // Static sizes in ascending order, so the first that fits is the cheapest. With dynamic shapes,
  // each list has one entry.
  std::vector<Sizes> bodies;
  std::vector<Sizes> heads;
};

Shapes choose_shapes(const Graph& graph, const Limits& limits, int chunk_rows, bool fixed);

}  // namespace nybble::openvino
