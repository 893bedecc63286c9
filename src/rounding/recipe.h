#pragma once

#include <vector>

#include "checkpoint/checkpoint.h"
#include "graph/graph.h"
#include "options/reporter.h"
#include "rounding/weight_settings.h"

namespace nybble {

// What rounding must know about a graph's use.
struct RoundingTarget {
  bool is_encoder = false;
  bool takes_transforms = true;       // the device can apply input transforms
  std::vector<Weight> tower_weights;  // of a vision model; keep_float may name these too
};

// Decides how each matrix will be stored: its encoding, its input transform or importance, and an
// adapter's products beside it. Afterwards every size is final, though nothing is quantized yet.
// docs/reference/quantization.md describes the methods.
void plan_rounding(Graph& graph, Checkpoint& checkpoint, const RoundingTarget& target,
                   WeightSettings settings, const Reporter& reporter);

}  // namespace nybble
