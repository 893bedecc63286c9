#include "rounding/calibration/stepper.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "base/checked.h"

namespace nybble::calibration {
namespace {

constexpr int kStatelessRows = 512;

// The node alone, with its inputs side by side in the batch's and every row of its result picked.
Graph graph_of(Node node, const std::vector<View>& inputs, const std::vector<StateSpec>& states) {
  Graph graph{.states = states};
  node.inputs.clear();
  node.picked = false;
  int first = 0;
  for (const View& input : inputs) {
    node.inputs.push_back(static_cast<ValueId>(graph.nodes.size()));
    graph.nodes.push_back({.op = Input{first, input.columns}, .width = input.columns});
    first += input.columns;
  }
  const auto id = static_cast<ValueId>(graph.nodes.size());
  const int width = node.width;
  const bool picks = std::holds_alternative<PickRows>(node.op);
  graph.nodes.push_back(std::move(node));
  if (!picks) graph.nodes.push_back({.op = PickRows{}, .inputs = {id}, .width = width});
  graph.nodes.back().picked = true;
  return graph;
}

}  // namespace

Stepper::Stepper(const Graph& graph, Sequences sequences, std::shared_ptr<ThreadPool> pool)
    : graph_(graph),
      sequences_(std::move(sequences)),
      backend_(make_cpu_backend(std::move(pool), preferred_isa())),
      values_(graph.nodes.size()),
      last_readers_(graph.nodes.size()) {
  for (ValueId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) last_readers_[input] = id;
  }
}

void Stepper::run_to(ValueId end) {
  for (; next_ < end; ++next_) {
    const Node& node = graph_.nodes[next_];
    std::vector<View> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) inputs.push_back(values_[input]);
    values_[next_] = evaluate(node, inputs, sequences_);
    for (const ValueId input : node.inputs) {
      if (last_readers_[input] == next_) values_[input] = {};
    }
  }
}

Matrix Stepper::apply(Op op, int width, const std::vector<View>& inputs) const {
  Sequences pieces;
  for (int left = inputs.front().rows; left > 0; left -= kStatelessRows) {
    pieces.emplace_back(std::min(left, kStatelessRows));
  }
  return evaluate({.op = std::move(op), .width = width}, inputs, pieces);
}

Matrix Stepper::evaluate(Node node, const std::vector<View>& inputs,
                         const Sequences& sequences) const {
  int tokens = 0;
  int longest = 0;
  for (const auto& sequence : sequences) {
    tokens += static_cast<int>(sequence.size());
    longest = std::max(longest, static_cast<int>(sequence.size()));
  }
  Matrix out(tokens, node.width);
  const Graph graph = graph_of(std::move(node), inputs, graph_.states);
  const int pages = divide_up(longest, kPageTokens);
  const Limits limits{.rows = longest,
                      .picked_rows = longest,
                      .sequences = 1,
                      .context = longest,
                      .pages = {pages},
                      .cells = 2};
  auto executor = backend_->compile(graph, {limits, CacheType::f32});

  std::vector<std::int32_t> counting(longest);  // positions, pages and picked rows
  std::iota(counting.begin(), counting.end(), 0);
  const Matrix joined(inputs.size() > 1 ? longest : 0, graph.input_width());
  std::vector<const float*> rows;
  int first = 0;
  for (const auto& sequence : sequences) {
    const int count = static_cast<int>(sequence.size());
    rows.clear();
    for (int row = 0; row < count && !inputs.empty(); ++row) {
      if (inputs.size() == 1) {
        rows.push_back(inputs[0][first + row].data());
        continue;
      }
      float* to = joined[row].data();
      rows.push_back(to);
      for (const View& input : inputs) to = std::ranges::copy(input[first + row], to).out;
    }
    const BatchSequence whole{
        .rows = count, .prompt_length = count, .pages = {std::span(counting).first(pages)}};
    executor->run({.tokens = sequence,
                   .positions = std::span(counting).first(count),
                   .sequences = {&whole, 1},
                   .picked = std::span(counting).first(count),
                   .inputs = rows},
                  {out[first].data(), count * out.stride});
    first += count;
  }
  executor.reset();
  for (const Weight& weight : graph.weights()) weight.unpack();
  return out;
}

}  // namespace nybble::calibration
