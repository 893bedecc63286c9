#include "rounding/calibration/input_groups.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <variant>

namespace nybble::calibration {
namespace {

template <typename... Ops>
bool is_any(const Node& node) {
  return (std::holds_alternative<Ops>(node.op) || ...);
}

// The nearest products and mixers that a value comes from, short of any sum.
void find_origins(const Graph& graph, ValueId value, std::vector<ValueId>& origins) {
  const Node& node = graph.nodes[value];
  if (is_any<Linear, Attention, MutualAttention, DeltaRule>(node)) {
    origins.push_back(value);
  } else if (!is_any<Add, Experts>(node)) {
    for (const ValueId input : node.inputs) find_origins(graph, input, origins);
  }
}

std::vector<ValueId> origins_of(const Graph& graph, ValueId value) {
  std::vector<ValueId> origins;
  find_origins(graph, value, origins);
  return origins;
}

class Grouping {
 public:
  explicit Grouping(const Graph& graph) : graph_(graph) {
    for (ValueId id = 0; id < std::ssize(graph.nodes); ++id) {
      if (const auto* op = std::get_if<Linear>(&graph.nodes[id].op)) add(id, *op);
      if (const auto* op = std::get_if<Experts>(&graph.nodes[id].op)) add(id, *op);
    }
    // A value that feeds both attention and an expansion counts as the mixer's.
    for (const Node& node : graph.nodes) {
      if (const auto* op = std::get_if<Attention>(&node.op)) mark(node, op->heads / op->kv_heads);
      if (is_any<MutualAttention>(node)) mark(node, 1);
    }
    if (!places_.empty()) groups_[places_.rbegin()->second.group].role = Role::head;
  }

  std::vector<InputGroup> groups() && {
    std::set<const std::string*> seen;  // handles to one matrix share its name's address
    for (InputGroup& group : groups_) {
      std::erase_if(group.readers, [&](const Reader& reader) {
        return !will_be_rounded(reader.weight) || !seen.insert(&reader.weight.name()).second;
      });
    }
    std::erase_if(groups_, [](const InputGroup& group) { return group.readers.empty(); });
    return std::move(groups_);
  }

 private:
  struct Place {
    std::size_t group = 0;
    std::size_t reader = 0;
  };

  void add(ValueId id, const Linear& op) {
    const ValueId input = graph_.nodes[id].inputs[0];
    const auto [known, added] = group_of_input_.try_emplace(input, groups_.size());
    if (added) groups_.push_back(describe(id, input));
    std::vector<Reader>& readers = groups_[known->second].readers;
    places_[id] = {known->second, readers.size()};
    readers.push_back({op.weight});
  }

  void add(ValueId id, const Experts& op) {
    const bool routed = op.experts.size() > 1;
    for (int index = 0; index < std::ssize(op.experts); ++index) {
      const auto& [gate, up, down] = op.experts[index];
      groups_.push_back({Role::expansion, id, index, {{gate}, {up}}, {}, routed});
      groups_.push_back({Role::contraction, id, index, {{down}}, {gate, up}, routed});
    }
  }

  InputGroup describe(ValueId reader, ValueId input) {
    InputGroup group{.node = reader};
    const std::vector<ValueId> origins = origins_of(graph_, input);
    if (!std::ranges::all_of(origins, [&](ValueId id) { return places_.contains(id); })) {
      group.role = Role::mixer_output;
    } else if (!origins.empty() && is_any<Gate, Activate>(graph_.nodes[input])) {
      group.role = Role::contraction;
      for (const ValueId origin : origins) {
        group.factors.push_back(std::get<Linear>(graph_.nodes[origin].op).weight);
        Role& before = groups_[places_.at(origin).group].role;
        if (before == Role::mixer_input) before = Role::expansion;
      }
    }
    return group;
  }

  void mark(const Node& attention, int sharing) {
    using enum Reader::Makes;
    for (int i = 0; const Reader::Makes makes : std::array{queries, keys, values}) {
      for (const ValueId origin : origins_of(graph_, attention.inputs[i++])) {
        const auto place = places_.find(origin);
        if (place == places_.end()) continue;
        InputGroup& group = groups_[place->second.group];
        group.role = Role::mixer_input;
        group.readers[place->second.reader].makes = makes;
        group.readers[place->second.reader].sharing = makes == queries ? 1 : sharing;
      }
    }
  }

  const Graph& graph_;
  std::vector<InputGroup> groups_;
  std::map<ValueId, std::size_t> group_of_input_;
  std::map<ValueId, Place> places_;  // of each Linear node
};

}  // namespace

bool will_be_rounded(const Weight& weight) {
  return is_integer(weight.encoding()) && weight.stored_encoding() != weight.encoding() &&
         !weight.on_disk();
}

std::vector<InputGroup> find_input_groups(const Graph& graph) { return Grouping(graph).groups(); }

}  // namespace nybble::calibration
