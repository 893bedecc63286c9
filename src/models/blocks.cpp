#include "models/blocks.h"

#include <numeric>
#include <utility>

namespace nybble::models {

Linear read_linear(Checkpoint& checkpoint, const std::string& module, int outputs, int inputs,
                   bool bias, Layout layout) {
  Linear linear{.weight = checkpoint.matrix(module + ".weight", outputs, inputs, layout)};
  if (bias) linear.bias = checkpoint.vector(module + ".bias", outputs);
  return linear;
}

std::vector<Linear> read_linear_parts(Checkpoint& checkpoint, const std::string& module,
                                      std::span<const int> outputs, int inputs, bool bias,
                                      Layout layout) {
  std::vector<Linear> parts;
  for (const Weight& weight :
       checkpoint.matrix_parts(module + ".weight", outputs, inputs, layout)) {
    parts.push_back({.weight = weight});
  }
  if (!bias) return parts;
  const std::vector<float> biases =
      checkpoint.vector(module + ".bias", std::accumulate(outputs.begin(), outputs.end(), 0));
  auto next = biases.begin();
  for (Linear& part : parts) {
    part.bias.assign(next, next + part.weight.rows());
    next += part.weight.rows();
  }
  return parts;
}

std::vector<Linear> read_interleaved_linears(Checkpoint& checkpoint,
                                             const std::vector<std::string>& modules, int outputs,
                                             int inputs, bool bias, int parts, int run) {
  std::vector<std::string> names;
  std::vector<std::vector<int>> rows(parts);
  std::vector<std::vector<float>> biases(parts);
  int row = 0;
  for (const std::string& module : modules) {
    names.push_back(module + ".weight");
    const auto stored = bias ? checkpoint.vector(module + ".bias", outputs) : std::vector<float>();
    for (int output = 0; output < outputs; ++output, ++row) {
      rows[row / run % parts].push_back(row);
      if (bias) biases[row / run % parts].push_back(stored[output]);
    }
  }
  std::vector<Linear> linears;
  for (const Weight& weight : checkpoint.matrix_rows(names, outputs, inputs, rows)) {
    linears.push_back({.weight = weight, .bias = std::move(biases[linears.size()])});
  }
  return linears;
}

Norm read_norm(Checkpoint& checkpoint, const std::string& module, NormKind kind, float epsilon,
               int width) {
  Norm norm{.kind = kind, .epsilon = epsilon, .gain = checkpoint.vector(module + ".weight", width)};
  if (kind == NormKind::layer) norm.bias = checkpoint.vector(module + ".bias", width);
  return norm;
}

Norm with_gain_above_one(Norm norm) {
  for (float& gain : norm.gain) gain += 1;
  return norm;
}

TokenMatrices read_token_matrices(Checkpoint& checkpoint, const std::string& module, int tokens,
                                  int width, bool tied, const std::string& head_module) {
  std::string embedding = module + ".weight";
  std::string head = head_module + ".weight";
  if (tied && checkpoint.has(head) && !checkpoint.has(embedding)) {
    embedding = head;
  } else if (tied &&
             (!checkpoint.has(head) || checkpoint.same_matrix(embedding, head, tokens, width))) {
    head = embedding;
  }
  const Weight table = checkpoint.matrix(embedding, tokens, width);
  if (!checkpoint.has(head)) {
    checkpoint.config().reject("tie_word_embeddings",
                               "is not true, but the weights have no " + head +
                                   "; set it if the "
                                   "head shares the embedding, or else use complete weights");
  }
  return {.embedding = table, .head = checkpoint.matrix(head, tokens, width)};
}

ValueId pick_rows(GraphBuilder& graph, ValueId value) {
  return graph.picked(value) ? value : graph.add(PickRows{}, {value});
}

ValueId add_residual(GraphBuilder& graph, ValueId hidden, ValueId branch) {
  if (graph.picked(branch)) hidden = pick_rows(graph, hidden);
  return graph.add(Add{}, {hidden, branch});
}

ValueId add_heads(GraphBuilder& graph, ValueId x, ValueId value_input, const SelfAttention& block) {
  ValueId query = graph.add(block.query, {x});
  ValueId key = graph.add(block.key, {x});
  const ValueId value = graph.add(block.value, {value_input});
  if (block.query_norm) query = graph.add(*block.query_norm, {query});
  if (block.key_norm) key = graph.add(*block.key_norm, {key});
  if (block.rotary) {
    const int size = block.attention.head_size;
    query = graph.add(Rotate{size, block.query_rotary.value_or(*block.rotary)}, {query});
    key = graph.add(Rotate{size, *block.rotary}, {key});
  }
  return graph.add(block.attention, {query, key, value});
}

ValueId add_attention_branch(GraphBuilder& graph, ValueId x, SelfAttention block, bool last) {
  const ValueId attended = add_heads(graph, x, x, block);
  return graph.add(std::move(block.output), {last ? pick_rows(graph, attended) : attended});
}

ValueId add_feed_forward_branch(GraphBuilder& graph, ValueId x, FeedForward block) {
  std::optional<ValueId> gate;
  if (block.gate) gate = graph.add(std::move(*block.gate), {x});
  const ValueId up = graph.add(std::move(block.up), {x});
  const ValueId inner = gate ? graph.add(Gate{block.activation}, {*gate, up})
                             : graph.add(Activate{block.activation}, {up});
  return graph.add(std::move(block.down), {inner});
}

ValueId add_feed_forward(GraphBuilder& graph, ValueId hidden, Norm norm, FeedForward block) {
  const ValueId normed = graph.add(std::move(norm), {hidden});
  return add_residual(graph, hidden, add_feed_forward_branch(graph, normed, std::move(block)));
}

}  // namespace nybble::models
