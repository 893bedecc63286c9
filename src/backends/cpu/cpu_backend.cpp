#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "backends/cpu/attention_runner.h"
#include "backends/cpu/compaction_runner.h"
#include "backends/cpu/dispatch.h"
#include "backends/cpu/expert_runner.h"
#include "backends/cpu/mutual_attention_runner.h"
#include "backends/cpu/product_runner.h"
#include "backends/cpu/program.h"
#include "backends/cpu/recurrent_runner.h"

namespace nybble {
namespace cpu {
namespace {

// Less than this is done sooner on one thread than it is shared out.
constexpr int kFloatsPerTask = 16384;

int widest_product_input(const Graph& graph) {
  int widest = 0;
  for (const Node& node : graph.nodes) {
    if (const auto* op = std::get_if<Linear>(&node.op))
      widest = std::max(widest, op->weight.columns());
  }
  return widest;
}

// All the graph's states, but those of the other pools are empty and so take no room.
std::vector<CachedState> states_of_pool(const Graph& graph, const CompileOptions& options,
                                        CachePool pool) {
  std::vector<CachedState> states = cached_states(graph, options.cache);
  for (CachedState& state : states) {
    if (options.limits.pool_of(state.spec) != pool) state = {};
  }
  return states;
}

// The cosines, then the sines, of each row of a step; every layer with this rotary reads them.
struct AngleTable {
  const Rotary* rotary = nullptr;
  std::vector<float> angles;
};

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(Graph graph, const CompileOptions& options, std::shared_ptr<ThreadPool> pool,
              const Kernels& kernels)
      : graph_(std::move(graph)),
        limits_(options.limits),
        pool_(std::move(pool)),
        kernels_(kernels),
        program_(lower(graph_, limits_)),
        floats_(sizeof(float) * program_.floats),
        product_runner_(kernels, *pool_, limits_.rows, widest_product_input(graph_)),
        expert_runner_(kernels, *pool_, graph_, limits_),
        recurrent_runner_(kernels, *pool_, graph_, limits_.cells),
        attention_runner_(kernels, *pool_, graph_, options),
        compaction_runner_(kernels, *pool_, graph_, limits_),
        mutual_runner_(kernels, *pool_, graph_, limits_) {
    for (const CachePool cache_pool : kCachePools) {
      caches_[cache_pool] = std::make_unique<KvCache>(states_of_pool(graph_, options, cache_pool),
                                                      options.cache, limits_.pages[cache_pool]);
    }
    for (const Step& step : program_.steps) bound_.push_back(bind(step));
  }

  Limits limits() const override { return limits_; }

  void run(const Batch& batch, std::span<float> logits) override {
    batch_ = &batch;
    logits_ = logits.data();
    auto last = std::chrono::steady_clock::now();
    fill_angles();
    for (BoundStep& step : bound_) {
      const Node& node = graph_.nodes[step.step->node];
      if (rows_of(node) == 0) continue;
      std::visit([&](const auto& op) { execute(op, node, step); }, node.op);
      const auto now = std::chrono::steady_clock::now();
      step.time += now - std::exchange(last, now);
    }
  }

  void copy_page(CachePool pool, PageId from, PageId to, int /*count*/) override {
    caches_[pool]->copy_page(from, to);
  }

  bool compacts() const override { return true; }

  void read_state(int state, const Slice& slice, StateRows out) const override {
    caches_[pool_of(state)]->read(state, slice, out);
  }

  void write_state(int state, const Slice& slice, ConstStateRows in) override {
    caches_[pool_of(state)]->write(state, slice, in);
  }

  std::span<std::byte> stored_state(int state, const Slice& slice) override {
    return graph_.states[state].kind == StateKind::recurrent
               ? recurrent_runner_.stored(state, slice.page)
               : caches_[pool_of(state)]->stored(state, slice);
  }

  std::vector<OpTime> take_profile() override {
    std::vector<OpTime> profile;
    for (BoundStep& step : bound_) {
      const std::string name = name_of(step);
      auto entry = std::ranges::find(profile, name, &OpTime::name);
      if (entry == profile.end()) entry = profile.insert(entry, {name});
      entry->seconds += std::chrono::duration<double>(std::exchange(step.time, {})).count();
    }
    return profile;
  }

 private:
  // A step with its weights packed.
  struct BoundStep {
    const Step* step = nullptr;
    std::vector<Product> products;
    std::vector<ExpertRunner::Bound> experts;
    PackedMatrix table;
    std::size_t angle_table = 0;
    std::chrono::steady_clock::duration time{};
  };

  CachePool pool_of(int state) const { return limits_.pool_of(graph_.states[state]); }

  BoundStep bind(const Step& step) {
    const auto project = [&](ValueId node) {
      if (node == kNone) return Projection{};
      const auto& op = std::get<Linear>(graph_.nodes[node].op);
      return Projection{op.weight.pack(*pool_), op.bias.empty() ? nullptr : op.bias.data()};
    };
    BoundStep bound{.step = &step};
    for (const FusedProduct& fused : step.products) {
      bound.products.push_back(
          {.main = project(fused.main),
           .gated = project(fused.gated),
           .activated = fused.activation.has_value(),
           .activation = fused.activation.value_or(Activation::silu),
           .residual = fused.residual == kNone ? Rows{} : value(fused.residual)});
    }
    const Op& op = graph_.nodes[step.node].op;
    if (const auto* embed = std::get_if<Embed>(&op)) bound.table = embed->table.pack(*pool_);
    if (const auto* mixture = std::get_if<Experts>(&op))
      bound.experts = expert_runner_.bind(*mixture);
    if (const auto* rotate = std::get_if<Rotate>(&op)) {
      const auto same = [&](const AngleTable& table) { return *table.rotary == rotate->rotary; };
      bound.angle_table = std::ranges::find_if(angle_tables_, same) - angle_tables_.begin();
      if (bound.angle_table == angle_tables_.size()) {
        const std::size_t floats = std::size_t{2} * rotate->rotary.pairs() * limits_.rows;
        angle_tables_.push_back({&rotate->rotary, std::vector<float>(floats)});
      }
    }
    return bound;
  }

  std::string name_of(const BoundStep& bound) const {
    std::string name(op_name(graph_.nodes[bound.step->node].op));
    if (bound.products.empty()) return name;
    int outputs = 0;
    for (const Product& p : bound.products) outputs += p.main.weight.rows + p.gated.weight.rows;
    const Product& first = bound.products.front();
    name += " " + std::to_string(outputs) + "x" + std::to_string(first.main.weight.columns);
    if (first.activated) name += first.gated.weight.data != nullptr ? " + Gate" : " + Activate";
    return first.residual.data != nullptr ? name + " + Add" : name;
  }

  int rows_of(const Node& node) const {
    return static_cast<int>((node.picked ? batch_->picked : batch_->tokens).size());
  }

  Rows value(ValueId id) const {
    if (id == std::ssize(graph_.nodes) - 1) {
      return {logits_, static_cast<std::size_t>(graph_.output_width())};
    }
    return {floats_.as<float>() + program_.places[id].offset, program_.places[id].stride};
  }

  float* row_of(ValueId id, int row) const {
    const Rows rows = value(id);
    return rows.data + row * rows.stride;
  }

  // Calls body(row, that row of the result), in parallel if there is enough to do.
  template <typename Body>
  void for_rows(const Node& node, const BoundStep& bound, const Body& body) {
    pool_->for_ranges(rows_of(node), kFloatsPerTask / node.width, [&](int begin, int end, int) {
      for (int row = begin; row < end; ++row) body(row, row_of(bound.step->node, row));
    });
  }

  void fill_angles() {
    for (AngleTable& table : angle_tables_) {
      const std::size_t pairs = table.rotary->pairs();
      for (const BatchSequence& sequence : batch_->sequences) {
        pool_->for_ranges(sequence.rows, 16, [&](int begin, int end, int) {
          for (int row = sequence.first_row + begin; row < sequence.first_row + end; ++row) {
            float* cosines = table.angles.data() + 2 * pairs * row;
            table.rotary->angles(batch_->place(sequence, row), {cosines, pairs},
                                 {cosines + pairs, pairs});
          }
        });
      }
    }
  }

  void execute(const Embed& op, const Node& node, BoundStep& bound) {
    const bool by_token = op.index == Embed::Index::token;
    for_rows(node, bound, [&](int row, float* out) {
      if (by_token && !batch_->spliced.empty() && batch_->spliced[row] != nullptr) {
        std::copy_n(batch_->spliced[row], node.width, out);
      } else {
        embed_row(op, bound.table, (by_token ? batch_->tokens : batch_->positions)[row],
                  {out, static_cast<std::size_t>(node.width)});
      }
    });
  }

  void execute(const Input& op, const Node& node, BoundStep& bound) {
    for_rows(node, bound, [&](int row, float* out) {
      std::copy_n(batch_->inputs[row] + op.first, op.width, out);
    });
  }

  void execute(const MutualAttention& op, const Node& node, BoundStep& bound) {
    mutual_runner_.run({.op = op,
                        .batch = *batch_,
                        .queries = value(node.inputs[0]),
                        .keys = value(node.inputs[1]),
                        .values = value(node.inputs[2]),
                        .out = value(bound.step->node)});
  }

  void execute(const Linear& /*op*/, const Node& node, BoundStep& bound) {
    for (std::size_t i = 0; i < bound.products.size(); ++i) {
      bound.products[i].out = value(bound.step->products[i].out);
    }
    product_runner_.run(bound.products, value(node.inputs[0]), rows_of(node));
  }

  void execute(const Norm& op, const Node& node, BoundStep& bound) {
    const int size = static_cast<int>(op.gain.size());
    for_rows(node, bound, [&](int row, float* out) {
      const float* x = row_of(node.inputs[0], row);
      for (int first = 0; first < node.width; first += size) {
        kernels_.normalize(x + first, size, op.kind, op.epsilon, op.gain.data(),
                           op.bias.empty() ? nullptr : op.bias.data(), out + first);
      }
    });
  }

  void execute(const Rotate& op, const Node& node, BoundStep& bound) {
    const int pairs = op.rotary.pairs();
    const int distance = op.rotary.distance();
    for_rows(node, bound, [&](int row, float* out) {
      const float* x = row_of(node.inputs[0], row);
      const float* cosines =
          angle_tables_[bound.angle_table].angles.data() + std::size_t{2} * pairs * row;
      if (2 * pairs < op.head_size) std::copy_n(x, node.width, out);
      for (int first = 0; first < node.width; first += op.head_size) {
        if (distance == 1) {
          kernels_.rotate_neighbours(x + first, pairs, cosines, cosines + pairs, out + first);
          continue;
        }
        for (int pair = 0; pair < pairs; pair += distance) {
          kernels_.rotate(x + first + 2 * pair, distance, cosines + pair, cosines + pairs + pair,
                          out + first + 2 * pair);
        }
      }
    });
  }

  void execute(const Attention& op, const Node& node, BoundStep& bound) {
    const CachePool cache_pool = pool_of(op.state);
    const AttentionRunner::Call call{.op = op,
                                     .batch = *batch_,
                                     .pool = cache_pool,
                                     .cache = *caches_[cache_pool],
                                     .queries = value(node.inputs[0]),
                                     .keys = value(node.inputs[1]),
                                     .values = value(node.inputs[2]),
                                     .out = value(bound.step->node),
                                     .picked_only = bound.step->feeds_only_picked_rows};
    attention_runner_.run(call);
    compaction_runner_.run(call);
  }

  void execute(const Experts& op, const Node& node, BoundStep& bound) {
    expert_runner_.run(op, bound.experts, value(node.inputs[0]), value(node.inputs[1]),
                       rows_of(node), value(bound.step->node));
  }

  void execute(const Convolve& op, const Node& node, BoundStep& bound) {
    recurrent_runner_.run(op, *batch_, value(node.inputs[0]), value(bound.step->node));
  }

  void execute(const DeltaRule& op, const Node& node, BoundStep& bound) {
    recurrent_runner_.run(op, *batch_, value(node.inputs[0]), value(node.inputs[1]),
                          value(node.inputs[2]), value(bound.step->node));
  }

  void execute(const Activate& op, const Node& node, BoundStep& bound) {
    for_rows(node, bound, [&](int row, float* out) {
      kernels_.activate(op.activation, row_of(node.inputs[0], row), nullptr, node.width, out);
    });
  }

  void execute(const Gate& op, const Node& node, BoundStep& bound) {
    for_rows(node, bound, [&](int row, float* out) {
      kernels_.activate(op.activation, row_of(node.inputs[0], row), row_of(node.inputs[1], row),
                        node.width, out);
    });
  }

  void execute(const Add& /*op*/, const Node& node, BoundStep& bound) {
    for_rows(node, bound, [&](int row, float* out) {
      kernels_.add(row_of(node.inputs[0], row), row_of(node.inputs[1], row), node.width, out);
    });
  }

  void execute(const Scale& op, const Node& node, BoundStep& bound) {
    for_rows(node, bound, [&](int row, float* out) {
      kernels_.scale(row_of(node.inputs[0], row), op.factor, node.width, out);
    });
  }

  void execute(const SoftCap& op, const Node& node, BoundStep& bound) {
    for_rows(node, bound, [&](int row, float* out) {
      kernels_.soft_cap(row_of(node.inputs[0], row), op.limit, node.width, out);
    });
  }

  void execute(const PickRows& /*op*/, const Node& node, BoundStep& bound) {
    for_rows(node, bound, [&](int row, float* out) {
      std::copy_n(row_of(node.inputs[0], batch_->picked[row]), node.width, out);
    });
  }

  const Graph graph_;
  const Limits limits_;
  std::shared_ptr<ThreadPool> pool_;
  const Kernels& kernels_;
  const Program program_;
  Buffer floats_;
  PerPool<std::unique_ptr<KvCache>> caches_;
  ProductRunner product_runner_;
  ExpertRunner expert_runner_;
  RecurrentRunner recurrent_runner_;
  AttentionRunner attention_runner_;
  CompactionRunner compaction_runner_;
  MutualAttentionRunner mutual_runner_;
  std::vector<AngleTable> angle_tables_;
  std::vector<BoundStep> bound_;

  // The running step's.
  const Batch* batch_ = nullptr;
  float* logits_ = nullptr;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(std::shared_ptr<ThreadPool> pool, const Kernels& kernels)
      : pool_(std::move(pool)), kernels_(kernels) {}

  MemoryPlan plan(const Graph& graph, const CompileOptions& options) const override {
    const Limits& limits = options.limits;
    std::size_t cache = RecurrentRunner::bytes(graph, limits.cells);
    for (const CachePool pool : kCachePools) {
      cache +=
          KvCache::bytes(states_of_pool(graph, options, pool), options.cache, limits.pages[pool]);
    }
    return {.weights = graph.weight_bytes(),
            .cache = cache,
            .scratch = sizeof(float) * lower(graph, limits).floats +
                       ProductRunner::bytes(limits.rows, widest_product_input(graph)) +
                       ExpertRunner::bytes(graph, limits) +
                       AttentionRunner::bytes(graph, options, pool_->threads()) +
                       CompactionRunner::bytes(graph, limits) +
                       MutualAttentionRunner::bytes(graph, limits, pool_->threads())};
  }

  std::unique_ptr<Executor> compile(const Graph& graph, const CompileOptions& options) override {
    return std::make_unique<CpuExecutor>(graph, options, pool_, kernels_);
  }

 private:
  std::shared_ptr<ThreadPool> pool_;
  const Kernels& kernels_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(std::shared_ptr<ThreadPool> pool, Isa isa) {
  return make_cpu_backend(std::move(pool), cpu::kernels_for(isa));
}

std::unique_ptr<Backend> make_cpu_backend(std::shared_ptr<ThreadPool> pool,
                                          const cpu::Kernels& kernels) {
  cpu::check_kernels(kernels);
  return std::make_unique<cpu::CpuBackend>(std::move(pool), kernels);
}

}  // namespace nybble
