#include "graph/graph.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/error.h"

namespace nybble {
namespace {

// Gives the width of an op's result, or throws if its inputs do not suit it.
class ShapeCheck {
 public:
  ShapeCheck(std::string_view op, std::vector<int> widths) : op_(op), widths_(std::move(widths)) {}

  int operator()(const Embed& op) const {
    expect_inputs({});
    return op.table.columns();
  }

  int operator()(const Input& op) const {
    expect_inputs({});
    expect(op.first >= 0 && op.width > 0, "some columns");
    return op.width;
  }

  int operator()(const MutualAttention& op) const {
    expect(same_width(3) == op.heads * op.head_size, "whole heads");
    return widths_[0];
  }

  int operator()(const Linear& op) const {
    expect_inputs({op.weight.columns()});
    expect(op.bias.empty() || std::ssize(op.bias) == op.weight.rows(), "a bias for each output");
    return op.weight.rows();
  }

  int operator()(const Norm& op) const {
    expect(!op.gain.empty() && same_width(1) % std::ssize(op.gain) == 0, "whole runs of its gain");
    expect(op.bias.empty() || op.bias.size() == op.gain.size(), "a bias as long as its gain");
    return widths_[0];
  }

  int operator()(const Rotate& op) const {
    expect(op.head_size > 0 && same_width(1) % op.head_size == 0, "whole heads");
    expect(2 * op.rotary.pairs() <= op.head_size, "no more rotated columns than a head has");
    const Rotary& rotary = op.rotary;
    expect(rotary.spacing == 0 || rotary.pairs() % rotary.spacing == 0, "whole runs of pairs");
    expect(rotary.axes.empty() || (std::ssize(rotary.axes) == rotary.pairs() &&
                                   std::ranges::max(rotary.axes) < Coordinates().size()),
           "one of three axes for each pair");
    return widths_[0];
  }

  int operator()(const Attention& op) const {
    expect(op.kv_heads > 0 && op.heads % op.kv_heads == 0, "query heads in equal groups");
    expect(op.slopes.empty() || std::ssize(op.slopes) == op.heads, "a slope for each head");
    const int kv_width = op.kv_heads * op.head_size;
    expect_inputs({op.heads * op.head_size, kv_width, kv_width});
    return widths_[0];
  }

  int operator()(const Experts& op) const {
    const int count = static_cast<int>(op.experts.size());
    expect(op.chosen > 0 && op.chosen <= count, "to choose some of its experts");
    const std::pair shape(op.experts[0].up.rows(), op.experts[0].up.columns());
    for (const auto& [gate, up, down] : op.experts) {
      expect(shape == std::pair(gate.rows(), gate.columns()) &&
                 shape == std::pair(up.rows(), up.columns()) &&
                 shape == std::pair(down.columns(), down.rows()),
             "experts of one shape");
    }
    expect_inputs({shape.second, count});
    return shape.second;
  }

  int operator()(const Convolve& op) const {
    expect(op.taps > 0 && std::ssize(op.weights) == std::int64_t{op.taps} * same_width(1),
           "a weight for each tap of each column");
    return widths_[0];
  }

  int operator()(const DeltaRule& op) const {
    expect(op.key_heads > 0 && op.value_heads % op.key_heads == 0, "value heads in equal groups");
    expect(std::ssize(op.rates) == op.value_heads && op.step_bias.size() == op.rates.size(),
           "a rate and a bias for each value head");
    const int width = op.value_heads * op.value_size;
    expect_inputs({2 * op.key_heads * op.key_size + width, op.value_heads, op.value_heads});
    return width;
  }

  int operator()(const Activate& /*op*/) const { return same_width(1); }
  int operator()(const Gate& /*op*/) const { return same_width(2); }
  int operator()(const Add& /*op*/) const { return same_width(2); }
  int operator()(const Scale& /*op*/) const { return same_width(1); }
  int operator()(const SoftCap& /*op*/) const { return same_width(1); }
  int operator()(const PickRows& /*op*/) const { return same_width(1); }

  void expect(bool holds, std::string_view wanted) const {
    if (!holds) fail(ErrorKind::bad_file, "the model's shapes disagree: {} needs {}", op_, wanted);
  }

 private:
  void expect_inputs(const std::vector<int>& wanted) const {
    expect(wanted.size() == widths_.size(), fmt::format("{} inputs", wanted.size()));
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      expect(wanted[i] == widths_[i],
             fmt::format("{} columns in input {}, not {}", wanted[i], i, widths_[i]));
    }
  }

  int same_width(std::size_t inputs) const {
    expect_inputs(std::vector<int>(inputs, widths_.empty() ? 0 : widths_[0]));
    return widths_[0];
  }

  std::string_view op_;
  std::vector<int> widths_;
};

}  // namespace

const Embed& Graph::token_embedding() const {
  for (const Node& node : nodes) {
    const auto* embed = std::get_if<Embed>(&node.op);
    if (embed != nullptr && embed->index == Embed::Index::token) return *embed;
  }
  fail(ErrorKind::internal, "the graph embeds no tokens");
}

int Graph::input_width() const {
  int width = 0;
  for (const Node& node : nodes) {
    if (const auto* op = std::get_if<Input>(&node.op))
      width = std::max(width, op->first + op->width);
  }
  return width;
}

bool Graph::needs_whole_sequences() const {
  return std::ranges::any_of(
      nodes, [](const Node& node) { return std::holds_alternative<MutualAttention>(node.op); });
}

std::size_t Graph::recurrent_bytes() const {
  std::size_t floats = 0;
  for (const StateSpec& state : states) floats += state.floats;
  return sizeof(float) * floats;
}

std::vector<Weight> Graph::weights() const {
  std::vector<Weight> found;
  // Experts make tens of thousands. Handles to one matrix share its name's address.
  std::unordered_set<const std::string*> seen;
  for (const Node& node : nodes) {
    for_each_weight(node.op, [&](const Weight& weight, WeightUse /*use*/) {
      if (seen.insert(&weight.name()).second) found.push_back(weight);
    });
  }
  return found;
}

std::size_t Graph::weight_bytes() const {
  std::size_t bytes = 0;
  for (const Weight& weight : weights()) {
    if (!weight.on_disk()) bytes += weight.packed_bytes();
  }
  return bytes;
}

ValueId GraphBuilder::add(Op op, std::initializer_list<ValueId> inputs) {
  std::vector<int> widths;
  std::size_t picked_inputs = 0;
  for (const ValueId input : inputs) {
    widths.push_back(width(input));
    picked_inputs += graph_.nodes[input].picked ? 1 : 0;
  }
  const ShapeCheck check(op_name(op), std::move(widths));
  const int result_width = std::visit(check, op);

  const std::size_t earlier_states = graph_.states.size();
  const auto add_recurrent = [&](std::size_t rows) {
    graph_.states.push_back({.kind = StateKind::recurrent, .floats = rows * result_width});
    return static_cast<int>(earlier_states);
  };
  if (auto* filter = std::get_if<Convolve>(&op)) filter->state = add_recurrent(filter->taps - 1);
  if (auto* rule = std::get_if<DeltaRule>(&op)) rule->state = add_recurrent(rule->key_size);

  const bool picks = std::holds_alternative<PickRows>(op);
  auto* attention = std::get_if<Attention>(&op);
  const bool needs_all_rows = picks || graph_.states.size() > earlier_states ||
                              attention != nullptr || std::holds_alternative<Rotate>(op) ||
                              std::holds_alternative<MutualAttention>(op);
  check.expect(picked_inputs == 0 || !needs_all_rows, "every row, not only the picked ones");
  check.expect(picked_inputs == 0 || picked_inputs == inputs.size(), "the same rows in each input");

  if (attention != nullptr) {
    attention->state = static_cast<int>(graph_.states.size());
    graph_.states.push_back(
        {.kind = attention->window > 0 ? StateKind::windowed : StateKind::growing,
         .heads = attention->kv_heads,
         .head_size = attention->head_size,
         .window = attention->window});
  }
  graph_.nodes.push_back({.op = std::move(op),
                          .inputs = inputs,
                          .width = result_width,
                          .picked = picks || picked_inputs > 0});
  return static_cast<ValueId>(graph_.nodes.size()) - 1;
}

int GraphBuilder::width(ValueId value) const { return graph_.nodes.at(value).width; }

Graph GraphBuilder::finish() && {
  if (graph_.nodes.empty() || !graph_.nodes.back().picked) {
    fail(ErrorKind::internal, "a graph's output must come after a PickRows");
  }
  return std::move(graph_);
}

}  // namespace nybble
