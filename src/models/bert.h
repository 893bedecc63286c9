#pragma once

#include "checkpoint/checkpoint.h"
#include "graph/graph.h"

namespace nybble::models {

// Only the layers, "encoder.layer.<i>", for a caller that has embeddings and heads of its own. The
// graph takes hidden states as its Input, and attends within the batch's windows.
Graph bert_layers(Checkpoint& checkpoint);

}  // namespace nybble::models
