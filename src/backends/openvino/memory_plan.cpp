#include "backends/openvino/memory_plan.h"

#include <algorithm>

#include "backends/openvino/device_list.h"
#include "backends/openvino/executor.h"

namespace nybble::openvino {
namespace {

// OpenVINO's own code and tables, and what it keeps for each of our ops in each compiled body.
constexpr std::size_t kRuntimeBytes = std::size_t{128} << 20;
constexpr std::size_t kBytesPerNode = std::size_t{128} << 10;

// A plug-in reuses a value's memory once it is dead; about this many of the widest are alive.
constexpr std::size_t kLiveValues = 4;

std::size_t widest(const Graph& graph, bool picked) {
  int width = 0;
  for (const Node& node : graph.nodes) {
    if (node.picked == picked) width = std::max(width, node.width);
  }
  return width;
}

std::size_t body_floats(const Graph& graph, std::size_t rows, std::size_t past) {
  std::size_t outputs = 0;
  std::size_t attention = 0;  // of one layer: scores, the repeated mask, and two copies of its past
  for (const Node& node : graph.nodes) {
    if (const auto* mutual = std::get_if<MutualAttention>(&node.op)) {
      attention = std::max(attention, rows * rows * mutual->heads);
    } else if (const auto* op = std::get_if<Attention>(&node.op)) {
      const std::size_t state = std::size_t{2} * op->kv_heads * op->head_size;
      outputs += state * rows;
      attention = std::max(
          attention, (past + rows) * (rows * (op->heads + op->heads / op->kv_heads) + 2 * state));
    }
  }
  return kLiveValues * rows * widest(graph, false) + outputs + attention;
}

// The CPU plug-in turns float weights into f32, and those that NPUW passes it as inputs too.
std::size_t expanded_bytes(const Ir& ir, bool integers_too) {
  std::size_t bytes = 0;
  for (const Ir::Matrix& matrix : ir.matrices()) {
    if (!integers_too && matrix.form.type != Type::f16) continue;
    const std::size_t size = matrix.form.group > 0 ? 2 + 4 : 4;  // integers go by way of f16
    bytes += size * matrix.form.rows * matrix.form.columns;
  }
  return bytes;
}

std::size_t stand_in_bytes(Target target, const Lowered& lowered, const Shapes& shapes) {
  if (target == Target::openvino_cpu) {
    return expanded_bytes(lowered.body, false) + expanded_bytes(lowered.head, false);
  }
  if (target != Target::npu_emulated) return 0;
  // Folded, there is the first layer, the last, and one for those between.
  const std::size_t layers = lowered.ports.planes.size() / 2;
  const std::size_t body = expanded_bytes(lowered.body, true);
  return shapes.bodies.size() * (shapes.folds ? body / layers * 3 : body) +
         shapes.heads.size() * expanded_bytes(lowered.head, true);
}

}  // namespace

MemoryPlan plan_memory(Target target, const Graph& graph, const CompileOptions& options,
                       const Lowered& lowered, const Shapes& shapes) {
  // Each plug-in makes a copy of the constants in a layout of its own, while ours still exists.
  MemoryPlan plan{
      .weights = 2 * (lowered.body.constant_bytes() + lowered.head.constant_bytes()),
      .cache = Frames::bytes(graph.states, options.cache, options.limits.pages[CachePool::full]),
      .scratch = kRuntimeBytes + input_bytes(lowered.ports, shapes, options.limits)};
  for (const Ports::Embedding& embedding : lowered.ports.embeddings) {
    if (!embedding.op.table.on_disk()) plan.weights += embedding.op.table.packed_bytes();
  }

  plan.scratch += kBytesPerNode * graph.nodes.size() * shapes.bodies.size();
  std::size_t floats = 0;
  const bool fixed = has_static_shapes(target);
  for (const Sizes sizes : shapes.bodies) {
    floats += fixed ? body_floats(graph, sizes.rows, sizes.past)
                    : body_floats(graph, shapes.chunk, std::size_t{kPageTokens} * shapes.frames);
  }
  for (const Sizes sizes : shapes.heads) {
    floats += 2 * widest(graph, true) * (fixed ? sizes.rows : shapes.head_chunk);
  }
  plan.scratch += sizeof(float) * floats + stand_in_bytes(target, lowered, shapes);
  return plan;
}

}  // namespace nybble::openvino
