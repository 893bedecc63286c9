#include "backends/cpu/recurrent_runner.h"

#include <algorithm>

#include "base/checked.h"

namespace nybble::cpu {
namespace {

constexpr int kColumnsPerTask = 1024;  // of a convolution

std::vector<std::size_t> state_offsets(const Graph& graph) {
  std::vector<std::size_t> offsets = {0};
  for (const StateSpec& state : graph.states) {
    offsets.push_back(offsets.back() + round_up<std::size_t>(state.floats, 16));
  }
  return offsets;
}

Rows from(Rows rows, int row, int column) {
  return {rows.data + row * rows.stride + column, rows.stride};
}

}  // namespace

RecurrentRunner::RecurrentRunner(const Kernels& kernels, ThreadPool& pool, const Graph& graph,
                                 int cells)
    : kernels_(kernels), pool_(pool), offsets_(state_offsets(graph)), cells_(bytes(graph, cells)) {}

std::size_t RecurrentRunner::bytes(const Graph& graph, int cells) {
  return checked_multiply(sizeof(float) * state_offsets(graph).back(), cells, "the cache");
}

std::span<std::byte> RecurrentRunner::stored(int state, CellId cell) const {
  return std::as_writable_bytes(
      std::span(cells_.as<float>() + cell * offsets_.back() + offsets_[state],
                offsets_[state + 1] - offsets_[state]));
}

// Calls advance(first row, rows, those floats) for the rows up to each snapshot, and for the rest.
template <typename Advance>
void RecurrentRunner::walk(const BatchSequence& sequence, int state, std::size_t first,
                           std::size_t floats, const Advance& advance) const {
  const auto part_of = [&](CellId cell) {
    return cells_.as<float>() + cell * offsets_.back() + offsets_[state] + first;
  };
  const float* before = sequence.cached > 0 ? part_of(sequence.start_cell) : nullptr;
  int done = 0;
  const auto go_to = [&](const Snapshot& stop) {
    float* part = part_of(stop.cell);
    if (before == nullptr) {
      std::fill_n(part, floats, 0.0F);
    } else if (before != part) {
      std::copy_n(before, floats, part);
    }
    advance(sequence.first_row + done, stop.rows - done, part);
    before = part;
    done = stop.rows;
  };
  for (const Snapshot& snapshot : sequence.snapshots) go_to(snapshot);
  go_to({sequence.rows, sequence.end_cell});
}

void RecurrentRunner::run(const Convolve& op, const Batch& batch, Rows x, Rows out) {
  const int width = static_cast<int>(op.weights.size() / op.taps);
  const int pieces = divide_up(width, kColumnsPerTask);
  const std::size_t remembered = op.taps - 1;
  pool_.for_each(static_cast<int>(batch.sequences.size()) * pieces, [&](int task, int) {
    const int first = task % pieces * kColumnsPerTask;
    const int columns = std::min(kColumnsPerTask, width - first);
    walk(batch.sequences[task / pieces], op.state, remembered * first, remembered * columns,
         [&](int row, int rows, float* history) {
           kernels_.convolve({.x = from(x, row, first),
                              .out = from(out, row, first),
                              .weights = op.weights.data() + first,
                              .weight_stride = static_cast<std::size_t>(width),
                              .history = history,
                              .taps = op.taps,
                              .columns = columns,
                              .tokens = rows});
         });
  });
}

void RecurrentRunner::run(const DeltaRule& op, const Batch& batch, Rows mixed, Rows steps,
                          Rows strengths, Rows out) {
  const std::size_t floats = static_cast<std::size_t>(op.key_size) * op.value_size;
  const int key_width = op.key_heads * op.key_size;
  // Head by head, so that each thread's share has some of every sequence, long or short.
  const int sequences = static_cast<int>(batch.sequences.size());
  pool_.for_each(op.value_heads * sequences, [&](int task, int) {
    const int head = task / sequences;
    const int key_column = op.key_head(head) * op.key_size;
    walk(batch.sequences[task % sequences], op.state, head * floats, floats,
         [&](int row, int rows, float* memory) {
           kernels_.delta_rule({.queries = from(mixed, row, key_column),
                                .keys = from(mixed, row, key_width + key_column),
                                .values = from(mixed, row, 2 * key_width + head * op.value_size),
                                .steps = from(steps, row, head),
                                .strengths = from(strengths, row, head),
                                .out = from(out, row, head * op.value_size),
                                .memory = memory,
                                .rate = op.rates[head],
                                .step_bias = op.step_bias[head],
                                .key_size = op.key_size,
                                .value_size = op.value_size,
                                .tokens = rows});
         });
  });
}

}  // namespace nybble::cpu
