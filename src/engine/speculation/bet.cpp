#include "engine/speculation/bet.h"

namespace nybble::speculation {
namespace {

// Times, measured in the bytes that could be read from memory meanwhile.
struct Traffic {
  double step = 0;  // a step of one row
  double row = 0;   // each further row
};

Traffic traffic_of(const Graph& graph) {
  Traffic traffic;
  for (const Node& node : graph.nodes) {
    for_each_weight(node.op, [&](const Weight& weight, WeightUse use) {
      const double bytes = use.share * static_cast<double>(weight.packed_bytes());
      const float dense = bits_per_weight(weight.encoding()) >= 8 ? kWideRowCost : kNarrowRowCost;
      traffic.step += bytes;
      // A further row mostly chooses other experts, and so costs as much as the first.
      traffic.row += (use.kind == WeightUse::Kind::expert ? 1 : dense) * bytes;
    });
  }
  return traffic;
}

}  // namespace

Costs Costs::of(const Graph& model, const Graph* draft) {
  const Traffic own = traffic_of(model);
  return {.row = static_cast<float>(own.row / own.step),
          .draft = draft ? static_cast<float>(traffic_of(*draft).step / own.step) : 0};
}

}  // namespace nybble::speculation
