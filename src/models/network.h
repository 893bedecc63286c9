#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace nybble::models {

// What a caller needs to feed an encoder's graph.
struct EncoderTraits {
  int first_position = 0;        // the position id of a text's first token
  std::vector<float> type_rows;  // an embedding for each token type, fed through the graph's Input
  bool scores = false;           // the output is a classifier's, read from a text's first row
};

// A graph that reads each text whole and has no state, such as BERT's.
struct EncoderGraph {
  Graph graph;
  EncoderTraits traits;
};

// What a family makes of a checkpoint.
struct Network {
  Graph decoder;  // has no nodes in a model that only encodes
  std::optional<EncoderGraph> encoder;
  int layers = 0;
  int trained_context = 0;
  std::optional<std::int32_t> default_stop_token;  // for a model whose files name none

  // The graph that gives the model's output: the decoder if there is one.
  Graph& main_graph() { return decoder.nodes.empty() && encoder ? encoder->graph : decoder; }
  const Graph& main_graph() const {
    return decoder.nodes.empty() && encoder ? encoder->graph : decoder;
  }
};

}  // namespace nybble::models
