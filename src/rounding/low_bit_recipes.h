#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "graph/graph.h"
#include "rounding/low_bit_names.h"

namespace nybble {

// The matrices to which llama.cpp's Q4_K_S and Q4_K_M give more bits. They are found by their place
// in the graph, so it works for every family.
class RecipeChoices {
 public:
  RecipeChoices(const Graph& graph, const Weight& head, Recipe recipe);

  // Empty for a matrix that takes the recipe's usual encoding.
  std::optional<Encoding> find(const Weight& weight) const;

 private:
  std::unordered_map<std::string, Encoding> by_name_;
};

}  // namespace nybble
