#include <algorithm>
#include <cmath>

#include "backends/cpu/kv_cache.h"
#include "backends/cpu/machine_limits.h"
#include "base/error.h"
#include "base/isa.h"
#include "base/thread_pool.h"
#include "graph/graph.h"
#include "load/model_state.h"
#include "nybble/measure.h"

namespace nybble {

WorkloadCost workload_cost(const Model& model, const Workload& workload) {
  const Graph& graph = Model::State::of(model).graph();
  const CompileOptions& compile = Model::State::of(model).compile;
  WorkloadCost cost;
  for (const Node& node : graph.nodes) {
    // A prompt has one picked row: its last.
    const double share_of_rows = node.picked ? 1.0 / workload.prompt_tokens : 1.0;
    for_each_weight(node.op, [&](const Weight& weight, WeightUse use) {
      cost.prefill_multiply_adds += use.share * share_of_rows * weight.rows() * weight.columns();
      cost.decode_bytes += (1 - std::pow(1 - use.share, workload.sequences)) *
                           static_cast<double>(weight.packed_bytes());
    });
  }

  const double mean_length = workload.prompt_tokens + (workload.output_tokens / 2.0);
  for (const cpu::CachedState& cached : cpu::cached_states(graph, compile.cache)) {
    const StateSpec& state = cached.spec;
    const double slots = state.kind == StateKind::windowed
                             ? std::min<double>(mean_length, state.window)
                             : mean_length;
    cost.decode_bytes += static_cast<double>(cpu::KvCache::state_bytes(cached, compile.cache)) /
                         kPageTokens * slots * workload.sequences;
  }
  cost.decode_bytes += static_cast<double>(graph.recurrent_bytes()) * workload.sequences;
  return cost;
}

MachineRates measure_machine(int threads) {
  if (threads < 1) fail(ErrorKind::invalid_argument, "threads must be at least 1, not {}", threads);
  ThreadPool pool(threads);
  const auto limits = cpu::measure_limits(pool, preferred_isa());
  return {.bytes_per_second = limits.bytes_per_second,
          .multiply_adds_per_second = limits.multiply_adds_per_second};
}

}  // namespace nybble
