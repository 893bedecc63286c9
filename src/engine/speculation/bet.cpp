#include "engine/speculation/bet.h"

namespace nybble::speculation {
namespace {

// Times, measured in the bytes that could be read from memory meanwhile.
struct Traffic {
  double step = 0;  // a step of one row
  double row = 0;   // each further row

  void add(const Weight& weight, double count, double row_cost) {
    const double bytes = count * static_cast<double>(packed_bytes(weight.encoding(), weight.rows(),
                                                                  weight.columns()));
    step += bytes;
    row += row_cost * bytes;
  }
};

Traffic traffic_of(const Graph& graph) {
  Traffic traffic;
  for (const Node& node : graph.nodes) {
    for_each_weight(node.op, [&](const Weight& weight, WeightUse use) {
      const float dense = bits_per_weight(weight.encoding()) >= 8 ? kWideRowCost : kNarrowRowCost;
      // A further row mostly chooses other experts, and so costs as much as the first.
      traffic.add(weight, use.share, use.kind == WeightUse::Kind::expert ? 1 : dense);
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
