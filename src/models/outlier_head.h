#pragma once

#include "checkpoint/checkpoint.h"
#include "graph/graph.h"

namespace nybble::models {

// Ends the graph with head(norm(hidden)), for a norm that makes a few outlier columns hundreds of
// times larger than the rest. Those would magnify the head's quantization error, and leave their
// neighbours no precision in 8-bit activations. So the columns with the largest gains go through a
// thin float matrix instead.
Graph finish_with_outlier_head(GraphBuilder graph, ValueId hidden, Norm norm, const Weight& head,
                               Checkpoint& checkpoint);

}  // namespace nybble::models
