#include "backends/cpu/program.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/checked.h"

namespace nybble::cpu {
namespace {

// For each value, the nodes that read it, once for each time that they do.
std::vector<std::vector<ValueId>> find_readers(const Graph& graph) {
  std::vector<std::vector<ValueId>> readers(graph.nodes.size());
  for (ValueId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) readers[input].push_back(id);
  }
  return readers;
}

// The product that gives value `id`, if there is one.
std::optional<FusedProduct> fuse(const Graph& graph,
                                 const std::vector<std::vector<ValueId>>& readers, ValueId id) {
  const auto foldable = [&](ValueId value) {
    return readers[value].size() == 1 ? std::get_if<Linear>(&graph.nodes[value].op) : nullptr;
  };
  const Node& node = graph.nodes[id];
  const std::vector<ValueId>& in = node.inputs;
  if (std::holds_alternative<Linear>(node.op)) return FusedProduct{.main = id, .out = id};
  if (const auto* op = std::get_if<Activate>(&node.op);
      op != nullptr && foldable(in[0]) != nullptr) {
    return FusedProduct{.main = in[0], .activation = op->activation, .out = id};
  }
  if (const auto* op = std::get_if<Gate>(&node.op)) {
    const Linear* gate = foldable(in[0]);
    const Linear* up = foldable(in[1]);
    if (gate != nullptr && up != nullptr && gate->weight.encoding() == up->weight.encoding() &&
        same_transform(gate->weight.transform().get(), up->weight.transform().get()) &&
        graph.nodes[in[0]].inputs == graph.nodes[in[1]].inputs) {
      return FusedProduct{.main = in[0], .gated = in[1], .activation = op->activation, .out = id};
    }
  }
  if (std::holds_alternative<Add>(node.op)) {
    for (const int side : {1, 0}) {
      if (foldable(in[side]) != nullptr) {
        return FusedProduct{.main = in[side], .residual = in[1 - side], .out = id};
      }
    }
  }
  return std::nullopt;
}

std::vector<Step> make_steps(const Graph& graph) {
  const auto readers = find_readers(graph);
  std::vector<std::optional<FusedProduct>> products;
  std::vector<bool> folded(graph.nodes.size());
  for (ValueId id = 0; id < std::ssize(graph.nodes); ++id) {
    const auto& product = products.emplace_back(fuse(graph, readers, id));
    if (product && product->main != id) folded[product->main] = true;
    if (product && product->gated != kNone) folded[product->gated] = true;
  }

  std::vector<Step> steps;
  for (ValueId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (folded[id]) continue;
    const auto& product = products[id];
    if (!product) {
      const auto picks = [&](ValueId reader) {
        return std::holds_alternative<PickRows>(graph.nodes[reader].op);
      };
      steps.push_back(
          {.node = id, .feeds_only_picked_rows = std::ranges::all_of(readers[id], picks)});
      continue;
    }
    const auto feeds_it = [&](const FusedProduct& other) { return other.out == product->residual; };
    const bool joins = !steps.empty() && !steps.back().products.empty() &&
                       graph.nodes[steps.back().node].inputs == graph.nodes[product->main].inputs &&
                       std::ranges::none_of(steps.back().products, feeds_it);
    if (!joins) steps.push_back({.node = product->main});
    steps.back().products.push_back(*product);
  }
  return steps;
}

std::vector<ValueId> reads(const Graph& graph, const Step& step) {
  std::vector<ValueId> values = graph.nodes[step.node].inputs;
  for (const FusedProduct& product : step.products) {
    if (product.residual != kNone) values.push_back(product.residual);
  }
  return values;
}

std::vector<ValueId> writes(const Step& step) {
  if (step.products.empty()) return {step.node};
  std::vector<ValueId> values;
  values.reserve(step.products.size());
  for (const FusedProduct& product : step.products) values.push_back(product.out);
  return values;
}

// An odd number of cache lines, so that a column's rows fall into different cache sets.
std::size_t stride_for(int width) { return 16 * (divide_up<std::size_t>(width, 16) | 1); }

}  // namespace

Program lower(const Graph& graph, const Limits& limits) {
  Program program{.steps = make_steps(graph), .places = std::vector<Place>(graph.nodes.size())};
  std::vector<int> reads_left(graph.nodes.size());
  for (const Step& step : program.steps) {
    for (const ValueId value : reads(graph, step)) ++reads_left[value];
  }

  const auto floats_of = [&](ValueId value) {
    const Node& node = graph.nodes[value];
    return stride_for(node.width) * (node.picked ? limits.picked_rows : limits.rows);
  };
  std::map<std::size_t, std::vector<std::size_t>> vacant;  // offsets, by size
  for (const Step& step : program.steps) {
    for (const ValueId value : writes(step)) {
      if (value == std::ssize(graph.nodes) - 1) continue;  // goes straight to the caller
      std::vector<std::size_t>& offsets = vacant[floats_of(value)];
      if (offsets.empty()) {
        offsets.push_back(program.floats);
        program.floats += floats_of(value);
      }
      program.places[value] = {offsets.back(), stride_for(graph.nodes[value].width)};
      offsets.pop_back();
    }
    for (const ValueId value : reads(graph, step)) {
      if (--reads_left[value] == 0)
        vacant[floats_of(value)].push_back(program.places[value].offset);
    }
  }
  return program;
}

}  // namespace nybble::cpu
