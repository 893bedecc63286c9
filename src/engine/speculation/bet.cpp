#include "engine/speculation/bet.h"

#include <variant>

namespace nybble::speculation {
namespace {

// Times, as the bytes that could be read in them.
struct Traffic {
  double step = 0;  // of one row
  double row = 0;   // each further one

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
    if (const auto* linear = std::get_if<Linear>(&node.op)) {
      const bool wide = bits_per_weight(linear->weight.encoding()) >= 8;
      traffic.add(linear->weight, 1, wide ? kWideRowCost : kNarrowRowCost);
    }
    if (const auto* mixture = std::get_if<Experts>(&node.op)) {
      const Expert& one = mixture->experts.front();
      // Each row mostly chooses other experts.
      for (const Weight* weight : {&one.gate, &one.up, &one.down})
        traffic.add(*weight, mixture->chosen, 1);
    }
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
