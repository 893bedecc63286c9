#include "backends/cpu/cached_states.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/cache_type.h"

namespace nybble::cpu {
namespace {

// Ordinary channels of keys and queries are of the order of 1. From these sizes on, one rotary pair
// rivals a whole head of them. A key head has several query heads, so queries get more leeway.
constexpr float kLoudKey = 8;
constexpr float kLoudQuery = 16;

// The size that biases and gains alone give each column of a value.
std::vector<float> fixed_sizes(const Graph& graph, ValueId id) {
  const Node& node = graph.nodes[id];
  std::vector<float> sizes(node.width);
  const auto add = [&](const std::vector<float>& repeated, float factor = 1) {
    for (std::size_t i = 0; !repeated.empty() && i < sizes.size(); ++i) {
      const float size = std::fabs(repeated[i % repeated.size()] * factor);
      if (std::isfinite(size)) sizes[i] += size;  // attention itself reports the others
    }
  };
  if (const auto* linear = std::get_if<Linear>(&node.op)) {
    add(linear->bias);
  } else if (const auto* norm = std::get_if<Norm>(&node.op)) {
    add(norm->gain);
    add(norm->bias);
  } else if (const auto* scale = std::get_if<Scale>(&node.op)) {
    add(fixed_sizes(graph, node.inputs[0]), scale->factor);
  } else if (std::holds_alternative<Add>(node.op)) {
    for (const ValueId input : node.inputs) add(fixed_sizes(graph, input));
  } else if (const auto* rotate = std::get_if<Rotate>(&node.op)) {
    add(fixed_sizes(graph, node.inputs[0]));
    for (int head = 0; head < node.width; head += rotate->head_size) {
      for (int pair = 0; pair < rotate->rotary.pairs(); ++pair) {
        const int first = head + rotate->rotary.first_column(pair);
        const int second = first + rotate->rotary.distance();
        sizes[first] = sizes[second] = std::hypot(sizes[first], sizes[second]);
      }
    }
  }
  return sizes;
}

// Each head's loudest channels: as many as the worst head has loud ones, up to half of them.
std::vector<int> loud_channels(const Graph& graph, const Node& node, const Attention& op) {
  const int size = op.head_size;
  std::vector<float> loudness = fixed_sizes(graph, node.inputs[1]);
  const std::vector<float> queries = fixed_sizes(graph, node.inputs[0]);
  for (int column = 0; column < std::ssize(queries); ++column) {
    float& channel = loudness[column / size / (op.heads / op.kv_heads) * size + column % size];
    channel = std::max(channel, queries[column] * (kLoudKey / kLoudQuery));
  }

  int count = 0;
  for (auto head = loudness.begin(); head != loudness.end(); head += size) {
    const auto loud = std::count_if(head, head + size, [](float x) { return x >= kLoudKey; });
    count = std::max(count, std::min(static_cast<int>(loud), size / 2));
  }
  std::vector<int> channels;
  std::vector<int> order(size);
  for (auto head = loudness.begin(); head != loudness.end(); head += size) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order,
                      [&](int a, int b) { return head[a] != head[b] ? head[a] > head[b] : a < b; });
    channels.insert(channels.end(), order.begin(), order.begin() + count);
  }
  return channels;
}

}  // namespace

std::vector<CachedState> cached_states(const Graph& graph, CacheType type) {
  std::vector<CachedState> states;
  states.reserve(graph.states.size());
  for (const StateSpec& spec : graph.states) states.push_back({.spec = spec});
  if (!is_quantized(type)) return states;
  for (const Node& node : graph.nodes) {
    if (const auto* op = std::get_if<Attention>(&node.op)) {
      states[op->state].exact_channels = loud_channels(graph, node, *op);
    }
  }
  return states;
}

}  // namespace nybble::cpu
