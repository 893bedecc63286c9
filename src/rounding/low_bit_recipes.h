#pragma once

#include <string>
#include <unordered_map>

#include "graph/graph.h"
#include "rounding/low_bit_names.h"

namespace nybble {

// The matrices to which llama.cpp's Q4_K_S and Q4_K_M give more bits, by name, with their
// encodings. They are found by their place in the graph, so this works for every family.
std::unordered_map<std::string, Encoding> favoured_matrices(const Graph& graph, const Weight& head,
                                                            Recipe recipe);

}  // namespace nybble
