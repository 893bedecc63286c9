#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace nybble::calibration {

// Which part of a layer a group of matrices is. A mixer is attention or a recurrent rule. A
// feed-forward block has an expansion (gate and up) and a contraction (down).
enum class Role : std::uint8_t { mixer_input, mixer_output, expansion, contraction, head };

// A matrix, as one of those that multiply a value.
struct Reader {
  enum class Makes : std::uint8_t { other, queries, keys, values };

  Weight weight;
  Makes makes = Makes::other;
  int sharing = 1;  // query heads that read each of these keys or values
};

// The matrices that multiply one value. They share its statistics and its transform.
struct InputGroup {
  Role role = Role::mixer_input;
  ValueId node = 0;  // the first node that holds one of the matrices
  int expert = -1;   // in an Experts node, the index of their expert
  std::vector<Reader> readers;
  std::vector<Weight> factors;  // of a contraction: the matrices whose outputs make up its input
  bool routed = false;          // of an expert that only some tokens choose
};

// Whether pack() will round it to integers, and not keep the file's own codes or floats.
bool will_be_rounded(const Weight& weight);

// The groups of the matrices that will be rounded, found from the shape of the graph alone, in the
// order of their nodes. A matrix that is read twice belongs to the first.
std::vector<InputGroup> find_input_groups(const Graph& graph);

}  // namespace nybble::calibration
