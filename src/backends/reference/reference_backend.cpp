#include "backends/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "backends/reference/recurrent_ops.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/half.h"
#include "graph/cache_type.h"
#include "graph/compaction.h"

namespace nybble {
namespace {

struct Matrix {
  Matrix() = default;
  Matrix(std::size_t row_count, int column_count)
      : rows(static_cast<int>(row_count)), width(column_count), data(row_count * column_count) {}

  std::span<float> operator[](int row) { return std::span(data).subspan(offset(row), width); }
  std::span<const float> operator[](int row) const {
    return std::span(data).subspan(offset(row), width);
  }
  std::size_t offset(int row) const { return static_cast<std::size_t>(row) * width; }

  int rows = 0;
  int width = 0;
  std::vector<float> data;
};

double dot(const float* a, const float* b, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

double soft_cap(double x, double limit) { return limit * std::tanh(x / limit); }

float activate(Activation activation, double x) {
  switch (activation) {
    case Activation::silu:
      return static_cast<float>(x / (1 + std::exp(-x)));
    case Activation::gelu_tanh: {
      const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
      return static_cast<float>(x / 2 * (1 + std::tanh(inner)));
    }
    case Activation::gelu_erf:
      return static_cast<float>(x / 2 * (1 + std::erf(x / std::numbers::sqrt2)));
    case Activation::gelu_quick:
      return static_cast<float>(x / (1 + std::exp(-1.702 * x)));
    case Activation::tanh:
      return static_cast<float>(std::tanh(x));
    case Activation::sigmoid:
      return static_cast<float>(1 / (1 + std::exp(-x)));
    case Activation::relu:
      return static_cast<float>(std::max(x, 0.0));
  }
  return 0;
}

// One state, always in f32: slot by (keys, values) by head by dimension, or its part of each cell.
class Cache {
 public:
  Cache(const StateSpec& spec, const Limits& limits)
      : width_(static_cast<std::size_t>(spec.heads) * spec.head_size),
        cell_floats_(spec.floats),
        pool_(limits.pool_of(spec)),
        floats_(bytes(spec, limits)) {}

  static std::size_t bytes(const StateSpec& spec, const Limits& limits) {
    if (spec.kind == StateKind::recurrent) return sizeof(float) * spec.floats * limits.cells;
    const int pages = limits.pages[limits.pool_of(spec)];
    return sizeof(float) * 2 * spec.heads * spec.head_size * kPageTokens * pages;
  }

  CachePool pool() const { return pool_; }
  std::size_t width() const { return width_; }
  float* keys(PageId page, int slot) const {
    return floats_.as<float>() + 2 * width_ * (static_cast<std::size_t>(page) * kPageTokens + slot);
  }
  float* values(PageId page, int slot) const { return keys(page, slot) + width_; }
  float* keys(const BatchSequence& sequence, int slot) const {
    return keys(sequence.pages[pool_][slot / kPageTokens], slot % kPageTokens);
  }
  float* values(const BatchSequence& sequence, int slot) const {
    return keys(sequence, slot) + width_;
  }
  std::span<float> cell(CellId id) const {
    return {floats_.as<float>() + id * cell_floats_, cell_floats_};
  }

 private:
  std::size_t width_;
  std::size_t cell_floats_;
  CachePool pool_;
  Buffer floats_;
};

// Computes one node from its inputs.
struct Evaluate {
  Matrix operator()(const Embed& op) const {
    const PackedMatrix table = op.table.pack(pool);
    Matrix out(batch.tokens.size(), table.columns);
    for (int row = 0; row < out.rows; ++row) {
      if (op.index == Embed::Index::position) {
        embed_row(op, table, batch.positions[row], out[row]);
      } else if (!batch.spliced.empty() && batch.spliced[row] != nullptr) {
        std::copy_n(batch.spliced[row], out.width, out[row].begin());
      } else {
        embed_row(op, table, batch.tokens[row], out[row]);
      }
    }
    return out;
  }

  Matrix operator()(const Input& op) const {
    Matrix out(batch.tokens.size(), op.width);
    for (int row = 0; row < out.rows; ++row) {
      std::copy_n(batch.inputs[row] + op.first, op.width, out[row].begin());
    }
    return out;
  }

  Matrix operator()(const MutualAttention& op) const {
    Matrix out(input(0).rows, input(0).width);
    for_windows(op, batch, [&](const Window& window) {
      std::vector<double> weights(window.keys);
      for (int row = window.first_row; row < window.first_row + window.rows; ++row) {
        for (int column = 0; column < out.width; column += op.head_size) {
          for (int key = 0; key < window.keys; ++key) {
            weights[key] = op.scale * dot(&input(0)[row][column],
                                          &input(1)[window.first_key + key][column], op.head_size);
          }
          const double largest = std::ranges::max(weights);
          double total = 0;
          for (double& weight : weights) total += weight = std::exp(weight - largest);
          for (int i = column; i < column + op.head_size; ++i) {
            double sum = 0;
            for (int key = 0; key < window.keys; ++key)
              sum += weights[key] * input(2)[window.first_key + key][i];
            out[row][i] = static_cast<float>(sum / total);
          }
        }
      }
    });
    return out;
  }

  Matrix operator()(const Linear& op) const { return multiply(op, input(0)); }

  Matrix multiply(const Linear& op, const Matrix& x) const {
    const PackedMatrix weight = op.weight.pack(pool);
    Matrix out(x.rows, weight.rows);
    Matrix decoded(pool.threads(), weight.columns);
    pool.for_ranges(x.rows > 0 ? weight.rows : 0, kPanelRows, [&](int begin, int end, int thread) {
      for (int output = begin; output < end; ++output) {
        decode_row(weight, output, decoded[thread]);
        const double bias = op.bias.empty() ? 0 : op.bias[output];
        for (int row = 0; row < x.rows; ++row) {
          out[row][output] =
              static_cast<float>(dot(x[row].data(), decoded[thread].data(), x.width) + bias);
        }
      }
    });
    return out;
  }

  Matrix operator()(const Norm& op) const {
    Matrix out = input(0);
    const std::size_t size = op.gain.size();
    for (std::size_t first = 0; first < out.data.size(); first += size) {
      const std::span<float> run = std::span(out.data).subspan(first, size);
      double mean = 0;
      if (op.kind == NormKind::layer) {
        for (const float x : run) mean += x / static_cast<double>(size);
      }
      double variance = 0;
      for (const float x : run) variance += (x - mean) * (x - mean) / static_cast<double>(size);
      for (std::size_t i = 0; i < size; ++i) {
        run[i] =
            static_cast<float>((run[i] - mean) / std::sqrt(variance + op.epsilon) * op.gain[i] +
                               (op.bias.empty() ? 0 : op.bias[i]));
      }
    }
    return out;
  }

  Matrix operator()(const Rotate& op) const {
    Matrix out = input(0);
    const int pairs = op.rotary.pairs();
    std::vector<float> cosines(pairs);
    std::vector<float> sines(pairs);
    for (const BatchSequence& sequence : batch.sequences) {
      for (int row = sequence.first_row; row < sequence.first_row + sequence.rows; ++row) {
        op.rotary.angles(batch.place(sequence, row), cosines, sines);
        for (int head = 0; head < out.width; head += op.head_size) {
          for (int i = 0; i < pairs; ++i) {
            const int first = head + op.rotary.first_column(i);
            const int second = first + op.rotary.distance();
            const float a = out[row][first];
            const float b = out[row][second];
            out[row][first] = a * cosines[i] - b * sines[i];
            out[row][second] = b * cosines[i] + a * sines[i];
          }
        }
      }
    }
    return out;
  }

  Matrix operator()(const Attention& op) const {
    const Cache& cache = caches[op.state];
    const auto stored = [&](float x) { return type == CacheType::f16 ? from_half(to_half(x)) : x; };
    Matrix out(input(0).rows, input(0).width);
    for (const BatchSequence& sequence : batch.sequences) {
      for (int i = 0; i < sequence.rows; ++i) {
        const int row = sequence.first_row + i;
        const int slot = sequence.cached_in(cache.pool()) + i;
        std::ranges::transform(input(1)[row], cache.keys(sequence, slot), stored);
        std::ranges::transform(input(2)[row], cache.values(sequence, slot), stored);
      }
      for (int i = 0; i < sequence.rows; ++i) {
        const int row = sequence.first_row + i;
        for (int head = 0; head < op.heads; ++head) {
          attend(op, sequence, i, head, out[row]);
        }
      }
      if (sequence.compaction.kept == 0 || cache.pool() != CachePool::full) continue;
      for (int head = 0; head < op.kv_heads; ++head) compact(op, sequence, head);
    }
    return out;
  }

  // What the sequence's row `index` of the step gives each slot up to the last that it sees.
  std::vector<double> attention_weights(const Attention& op, const BatchSequence& sequence,
                                        int index, int head) const {
    const Cache& cache = caches[op.state];
    const float* query = &input(0)[sequence.first_row + index][head * op.head_size];
    const int kv_column = head / (op.heads / op.kv_heads) * op.head_size;
    const int own = sequence.cached_in(cache.pool()) + index;
    const int first = op.window > 0 ? std::max(0, own + 1 - op.window) : 0;

    std::vector<double> weights(std::max(own + 1, sequence.two_way), -HUGE_VAL);
    for (int slot = first; slot < std::ssize(weights); ++slot) {
      const float* key = cache.keys(sequence, slot);
      double score = op.scale * dot(query, key + kv_column, op.head_size);
      if (op.soft_cap > 0) score = soft_cap(score, op.soft_cap);
      if (!op.slopes.empty()) score -= static_cast<double>(op.slopes[head]) * (own - slot);
      weights[slot] = score;
    }
    const double largest = std::ranges::max(weights);
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(weight - largest);
    for (double& weight : weights) weight /= total;
    return weights;
  }

  void attend(const Attention& op, const BatchSequence& sequence, int index, int head,
              std::span<float> out) const {
    const Cache& cache = caches[op.state];
    const int kv_column = head / (op.heads / op.kv_heads) * op.head_size;
    const std::vector<double> weights = attention_weights(op, sequence, index, head);
    std::vector<double> sum(op.head_size);
    for (int slot = 0; slot < std::ssize(weights); ++slot) {
      if (weights[slot] == 0) continue;  // a slot before the window may be gone
      const float* value = cache.values(sequence, slot);
      for (int i = 0; i < op.head_size; ++i) sum[i] += weights[slot] * value[kv_column + i];
    }
    for (int i = 0; i < op.head_size; ++i)
      out[head * op.head_size + i] = static_cast<float>(sum[i]);
  }

  void compact(const Attention& op, const BatchSequence& sequence, int key_head) const {
    const int slots = sequence.cached_in(CachePool::full) + sequence.rows;
    const int group = op.heads / op.kv_heads;
    std::vector<float> votes(slots - kObservedRows);
    for (int head = key_head * group; head < (key_head + 1) * group; ++head) {
      std::vector<double> sums(votes.size());
      for (int index = sequence.rows - kObservedRows; index < sequence.rows; ++index) {
        const std::vector<double> weights = attention_weights(op, sequence, index, head);
        for (std::size_t slot = 0; slot < sums.size(); ++slot) sums[slot] += weights[slot];
      }
      for (std::size_t slot = 0; slot < sums.size(); ++slot) {
        votes[slot] = std::max(votes[slot], static_cast<float>(sums[slot]));
      }
    }

    std::vector<float> pooled(slots);
    std::vector<int> order(slots);
    const Cache& cache = caches[op.state];
    const int column = key_head * op.head_size;
    const auto kept = choose_kept_slots(votes, sequence.compaction.kept, pooled, order);
    for_kept_slots(sequence, kept, [&](int from, int to) {
      const float* source = cache.keys(sequence, from);
      float* target = cache.keys(sequence.compaction.pages[to / kPageTokens], to % kPageTokens);
      for (int i = column; i < column + op.head_size; ++i) {
        target[i] = source[i];
        target[cache.width() + i] = source[cache.width() + i];
      }
    });
  }

  Matrix operator()(const Experts& op) const {
    Matrix out(input(0).rows, node.width);
    Matrix x(1, node.width);
    for (int row = 0; row < out.rows; ++row) {
      std::ranges::copy(input(0)[row], x.data.begin());
      for (const auto& [index, weight] : choose(op, input(1)[row])) {
        const Expert& expert = op.experts[index];
        Matrix inner = multiply({expert.up}, x);
        const Matrix gate = multiply({expert.gate}, x);
        for (int i = 0; i < inner.width; ++i) inner[0][i] *= activate(op.activation, gate[0][i]);
        const Matrix part = multiply({expert.down}, inner);
        for (int i = 0; i < out.width; ++i) out[row][i] += static_cast<float>(weight * part[0][i]);
      }
    }
    return out;
  }

  // A row's experts, with their weights.
  static std::vector<std::pair<int, double>> choose(const Experts& op,
                                                    std::span<const float> scores) {
    std::vector<int> left(scores.size());
    std::iota(left.begin(), left.end(), 0);
    const double largest = std::ranges::max(scores);
    double total = 0;
    std::vector<std::pair<int, double>> chosen;
    while (std::ssize(chosen) < op.chosen) {
      const auto best = std::ranges::max_element(left, {}, [&](int i) { return scores[i]; });
      total += chosen.emplace_back(*best, std::exp(scores[*best] - largest)).second;
      left.erase(best);
    }
    if (op.weighting == Weighting::softmax_of_all) {
      for (const int index : left) total += std::exp(scores[index] - largest);
    }
    for (auto& [index, weight] : chosen) {
      weight = op.weighting == Weighting::sigmoid ? activate(Activation::sigmoid, scores[index])
                                                  : weight / total;
    }
    return chosen;
  }

  Matrix operator()(const Convolve& op) const {
    return recur(caches[op.state], [&](int row, std::span<float> state, std::span<float> out) {
      reference::advance(op, input(0)[row], state, out);
    });
  }

  Matrix operator()(const DeltaRule& op) const {
    return recur(caches[op.state], [&](int row, std::span<float> state, std::span<float> out) {
      reference::advance(op, input(0)[row], input(1)[row], input(2)[row], state, out);
    });
  }

  template <typename Advance>
  Matrix recur(const Cache& cache, const Advance& advance) const {
    Matrix out(input(0).rows, node.width);
    for (const BatchSequence& sequence : batch.sequences) {
      const std::span<float> start = cache.cell(sequence.start_cell);
      std::vector<float> state(start.size());
      if (sequence.cached > 0) std::ranges::copy(start, state.begin());
      for (int i = 0; i < sequence.rows; ++i) {
        advance(sequence.first_row + i, state, out[sequence.first_row + i]);
        for (const Snapshot& snapshot : sequence.snapshots) {
          if (snapshot.rows == i + 1) std::ranges::copy(state, cache.cell(snapshot.cell).begin());
        }
      }
      std::ranges::copy(state, cache.cell(sequence.end_cell).begin());
    }
    return out;
  }

  Matrix operator()(const Activate& op) const {
    Matrix out = input(0);
    for (float& x : out.data) x = activate(op.activation, x);
    return out;
  }

  Matrix operator()(const Gate& op) const {
    Matrix out = (*this)(Activate{op.activation});
    std::ranges::transform(out.data, input(1).data, out.data.begin(), std::multiplies());
    return out;
  }

  Matrix operator()(const Add& /*op*/) const {
    Matrix out = input(0);
    std::ranges::transform(out.data, input(1).data, out.data.begin(), std::plus());
    return out;
  }

  Matrix operator()(const Scale& op) const {
    Matrix out = input(0);
    for (float& x : out.data) x *= op.factor;
    return out;
  }

  Matrix operator()(const SoftCap& op) const {
    Matrix out = input(0);
    for (float& x : out.data) x = static_cast<float>(soft_cap(x, op.limit));
    return out;
  }

  Matrix operator()(const PickRows& /*op*/) const {
    Matrix out(batch.picked.size(), input(0).width);
    for (int row = 0; row < out.rows; ++row) {
      std::ranges::copy(input(0)[batch.picked[row]], out[row].begin());
    }
    return out;
  }

  const Matrix& input(int index) const { return values[node.inputs[index]]; }

  const Node& node;
  const std::vector<Matrix>& values;
  const Batch& batch;
  const std::vector<Cache>& caches;
  CacheType type;
  ThreadPool& pool;
};

class ReferenceExecutor final : public Executor {
 public:
  ReferenceExecutor(Graph graph, const CompileOptions& options, std::shared_ptr<ThreadPool> pool)
      : graph_(std::move(graph)), options_(options), pool_(std::move(pool)) {
    for (const Weight& weight : graph_.weights()) weight.pack(*pool_);
    for (const StateSpec& spec : graph_.states) caches_.emplace_back(spec, options.limits);
  }

  Limits limits() const override { return options_.limits; }

  void run(const Batch& batch, std::span<float> logits) override {
    std::vector<Matrix> values;
    values.reserve(graph_.nodes.size());
    for (const Node& node : graph_.nodes) {
      values.push_back(
          std::visit(Evaluate{node, values, batch, caches_, options_.cache, *pool_}, node.op));
    }
    std::ranges::copy(values.back().data, logits.begin());
  }

  void copy_page(CachePool pool, PageId from, PageId to, int count) override {
    for (const Cache& cache : caches_) {
      if (cache.pool() != pool) continue;
      std::copy(cache.keys(from, 0), cache.keys(from, count), cache.keys(to, 0));
    }
  }

  bool compacts() const override { return true; }

  std::span<std::byte> stored_state(int state, const Slice& /*slice*/) override {
    if (options_.cache != CacheType::f16 || graph_.states[state].kind == StateKind::recurrent) {
      fail(ErrorKind::unsupported, "the reference device saves and resumes only an f16 cache");
    }
    return {};
  }

  void read_state(int state, const Slice& slice, StateRows out) const override {
    const Cache& cache = caches_[state];
    for (int token = 0; token < slice.count; ++token) {
      for (std::size_t i = 0; i < cache.width(); ++i) {
        const int slot = slice.first + token;
        out.keys[token * cache.width() + i] = to_half(cache.keys(slice.page, slot)[i]);
        out.values[token * cache.width() + i] = to_half(cache.values(slice.page, slot)[i]);
      }
    }
  }

  void write_state(int state, const Slice& slice, ConstStateRows in) override {
    const Cache& cache = caches_[state];
    for (int token = 0; token < slice.count; ++token) {
      for (std::size_t i = 0; i < cache.width(); ++i) {
        const int slot = slice.first + token;
        cache.keys(slice.page, slot)[i] = from_half(in.keys[token * cache.width() + i]);
        cache.values(slice.page, slot)[i] = from_half(in.values[token * cache.width() + i]);
      }
    }
  }

 private:
  Graph graph_;
  CompileOptions options_;
  std::shared_ptr<ThreadPool> pool_;
  std::vector<Cache> caches_;
};

class ReferenceBackend final : public Backend {
 public:
  explicit ReferenceBackend(std::shared_ptr<ThreadPool> pool) : pool_(std::move(pool)) {}

  MemoryPlan plan(const Graph& graph, const CompileOptions& options) const override {
    MemoryPlan plan{.weights = graph.weight_bytes()};
    for (const StateSpec& spec : graph.states) {
      plan.cache += Cache::bytes(spec, options.limits);
    }
    for (const Node& node : graph.nodes) {
      plan.scratch += sizeof(float) * node.width *
                      (node.picked ? options.limits.picked_rows : options.limits.rows);
    }
    return plan;
  }

  std::unique_ptr<Executor> compile(const Graph& graph, const CompileOptions& options) override {
    refuse_quantized_cache(options.cache, "reference");
    return std::make_unique<ReferenceExecutor>(graph, options, pool_);
  }

 private:
  std::shared_ptr<ThreadPool> pool_;
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend(std::shared_ptr<ThreadPool> pool) {
  return std::make_unique<ReferenceBackend>(std::move(pool));
}

}  // namespace nybble
