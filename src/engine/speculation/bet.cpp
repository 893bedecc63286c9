#include "engine/speculation/bet.h"

#include <variant>

namespace nybble::speculation {
namespace {

// The bytes that a step of one row reads.
struct Traffic {
  double shared = 0;   // by all the rows of a step
  double experts = 0;  // each row mostly chooses others

  double total() const { return shared + experts; }
};

Traffic traffic_of(const Graph& graph) {
  const auto bytes = [](const Weight& weight) {
    return static_cast<double>(packed_bytes(weight.encoding(), weight.rows(), weight.columns()));
  };
  Traffic traffic;
  for (const Node& node : graph.nodes) {
    if (const auto* linear = std::get_if<Linear>(&node.op)) traffic.shared += bytes(linear->weight);
    if (const auto* mixture = std::get_if<Experts>(&node.op)) {
      const Expert& one = mixture->experts.front();
      traffic.experts += mixture->chosen * (bytes(one.gate) + bytes(one.up) + bytes(one.down));
    }
  }
  return traffic;
}

}  // namespace

Costs Costs::of(const Graph& model, const Graph* draft) {
  const Traffic own = traffic_of(model);
  return {.row = static_cast<float>((kDenseRowCost * own.shared + own.experts) / own.total()),
          .draft = draft ? static_cast<float>(traffic_of(*draft).total() / own.total()) : 0};
}

}  // namespace nybble::speculation
