#include "rounding/low_bit_recipes.h"

#include <cstddef>
#include <variant>
#include <vector>

namespace nybble {
namespace {

// For each layer that has the part, its matrices: one, or one for each expert.
using Layers = std::vector<std::vector<Weight>>;

Layers value_projections(const Graph& graph) {
  Layers layers;
  for (const Node& node : graph.nodes) {
    if (!std::holds_alternative<Attention>(node.op) &&
        !std::holds_alternative<MutualAttention>(node.op))
      continue;
    const Node* value = &graph.nodes[node.inputs[2]];
    while (!std::holds_alternative<Linear>(value->op) && !value->inputs.empty()) {
      value = &graph.nodes[value->inputs[0]];
    }
    if (const auto* linear = std::get_if<Linear>(&value->op)) layers.push_back({linear->weight});
  }
  return layers;
}

// Whether the node gives a feed-forward block's hidden units. A gate on attention's heads does not,
// and its last input is no product.
bool is_hidden_units(const Graph& graph, const Node& node) {
  return (std::holds_alternative<Gate>(node.op) || std::holds_alternative<Activate>(node.op)) &&
         std::holds_alternative<Linear>(graph.nodes[node.inputs.back()].op);
}

Layers down_projections(const Graph& graph) {
  Layers layers;
  for (const Node& node : graph.nodes) {
    if (const auto* mixture = std::get_if<Experts>(&node.op)) {
      // A shared expert belongs to the layer of the routed ones before it.
      if (mixture->experts.size() > 1 || layers.empty()) layers.emplace_back();
      for (const Expert& expert : mixture->experts) layers.back().push_back(expert.down);
    } else if (const auto* linear = std::get_if<Linear>(&node.op)) {
      if (is_hidden_units(graph, graph.nodes[node.inputs[0]])) layers.push_back({linear->weight});
    }
  }
  return layers;
}

// The first and last eighths, and every third between them.
bool is_sensitive(std::size_t layer, std::size_t count) {
  return layer < count / 8 || layer >= 7 * count / 8 || (layer - count / 8) % 3 == 2;
}

}  // namespace

std::unordered_map<std::string, Encoding> favoured_matrices(const Graph& graph, const Weight& head,
                                                            Recipe recipe) {
  if (recipe != Recipe::small && recipe != Recipe::medium) return {};
  std::unordered_map<std::string, Encoding> by_name;
  // The small recipe favours the first `early` layers.
  const auto favour = [&](const Layers& layers, std::size_t early) {
    for (std::size_t layer = 0; layer < layers.size(); ++layer) {
      if (recipe == Recipe::small ? layer >= early : !is_sensitive(layer, layers.size())) continue;
      for (const Weight& weight : layers[layer]) {
        by_name[weight.name()] = recipe == Recipe::small ? Encoding::q5_k : Encoding::q6_k;
      }
    }
  };
  favour(value_projections(graph), 4);
  const Layers downs = down_projections(graph);
  favour(downs, downs.size() / 8);
  by_name[head.name()] = Encoding::q6_k;
  return by_name;
}

}  // namespace nybble
