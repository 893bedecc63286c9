#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace nybble {

// The cache is paged: slot s of a sequence lies in pages[s / kPageTokens].
using PageId = std::int32_t;
inline constexpr int kPageTokens = 64;

// A cell holds all the recurrent states of one sequence at one length.
using CellId = std::int32_t;

// Asks for the recurrent states after a sequence's first `rows` rows of the step.
struct Snapshot {
  int rows = 0;
  CellId cell = 0;
};

// SnapKV, at the end of a step that holds a sequence's last kObservedRows rows. Each key head of
// each state in the ordinary pages keeps those rows, and the earlier ones that they attend to most.
inline constexpr int kObservedRows = 32;
struct Compaction {
  int kept = 0;  // slots per key head, from above kObservedRows to below all; 0 for no compaction
  // Where they go, in order. Each is a spare page, or the sequence's own that lies as far from the
  // end of its list.
  std::span<const PageId> pages;
};

// The rows of one sequence in a step. They go to slots cached, cached + 1 and so on.
struct BatchSequence {
  int first_row = 0;
  int rows = 0;
  int cached = 0;
  int prompt_length = 0;          // some rotary frequencies depend on it
  std::span<const PageId> pages;  // cover cached + rows slots
  int two_way = 0;  // the first so many slots all see one another, and come in one step

  // Recurrent states go from the start cell, or from zeros if nothing is cached, to the end cell.
  // The two may be the same. No other sequence of the step uses a cell that this one writes.
  CellId start_cell = 0;
  CellId end_cell = 0;
  std::span<const Snapshot> snapshots;  // by ascending rows

  // As `pages`, in the window pool. An entry that no row of the step sees may be any page.
  std::span<const PageId> window_pages;
  // Of the cached rows, those that a compaction took from `pages`, where later ones so lie earlier.
  int dropped = 0;
  Compaction compaction;
};

// Rows of a batch, and the rows whose keys they see.
struct Window {
  int first_row = 0;
  int rows = 0;
  int first_key = 0;
  int keys = 0;  // from 1 to Limits::context
};

struct Batch {
  std::span<const std::int32_t> tokens;      // one per row
  std::span<const std::int32_t> positions;   // one per row: its index in its sequence
  std::span<const float* const> spliced;     // empty, or per row its embedding or null
  std::span<const BatchSequence> sequences;  // in row order
  std::span<const std::int32_t> picked;      // ascending rows that want logits; may be empty
  std::span<const Coordinates> coordinates;  // one per row, or empty for its position on each axis

  RowPlace place(const BatchSequence& sequence, int row) const {
    const std::int32_t index = positions[row];
    return {coordinates.empty() ? Coordinates{index, index, index} : coordinates[row], index,
            sequence.prompt_length};
  }
  std::span<const float* const> inputs;  // one per row, if the graph has an Input
  std::span<const Window> windows;       // cover every row once, if a MutualAttention is windowed
};

// Calls visit(window) for what each row of the batch sees in `op`.
template <typename Visit>
void for_windows(const MutualAttention& op, const Batch& batch, const Visit& visit) {
  if (op.windowed) {
    for (const Window& window : batch.windows) visit(window);
    return;
  }
  for (const BatchSequence& sequence : batch.sequences) {
    visit(Window{sequence.first_row, sequence.rows, sequence.first_row, sequence.rows});
  }
}

// What an executor is built for. It allocates everything up front.
struct Limits {
  int rows = 0;         // per step
  int picked_rows = 0;  // per step
  int sequences = 0;    // per step
  int context = 0;      // slots per sequence
  int pages = 0;
  int cells = 0;  // for a graph with recurrent state, at least 2

  // States whose window is at most this long lie in a pool of their own, of so many pages. Only for
  // the CPU and reference back ends; with 0 they lie in the ordinary pages.
  int window = 0;
  int window_pages = 0;
};

inline bool in_window_pool(const StateSpec& state, const Limits& limits) {
  return state.kind == StateKind::windowed && state.window <= limits.window;
}

// The sequence as the states of one pool have it: `pages` are theirs, and `cached` counts slots.
inline BatchSequence in_pool(BatchSequence sequence, bool window_pool) {
  if (window_pool) {
    sequence.pages = sequence.window_pages;
    sequence.compaction = {};
  } else {
    sequence.cached -= sequence.dropped;
  }
  sequence.dropped = 0;
  return sequence;
}

enum class CacheType : std::uint8_t { f16, f32, int8, fp8, int4 };

struct CompileOptions {
  Limits limits;
  CacheType cache = CacheType::f16;
};

struct MemoryPlan {
  std::size_t weights = 0;
  std::size_t cache = 0;
  std::size_t scratch = 0;

  std::size_t total() const { return weights + cache + scratch; }
};

// `count` slots of one page, from its slot `first`.
struct Slice {
  PageId page = 0;
  int first = 0;
  int count = 0;
};

// State as it travels between devices: f16 bits, keys already rotated, token by head by dimension.
template <typename Half>
struct BasicStateRows {
  std::span<Half> keys;
  std::span<Half> values;
};
using StateRows = BasicStateRows<std::uint16_t>;
using ConstStateRows = BasicStateRows<const std::uint16_t>;

struct OpTime {
  std::string name;
  double seconds = 0;
};

// One graph on one device. It owns its packed weights and its cache's bytes; the engine decides
// which page holds which tokens. One caller at a time.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual Limits limits() const = 0;

  // `logits` receives batch.picked.size() rows of the graph's output.
  virtual void run(const Batch& batch, std::span<float> logits) = 0;

  // Copies the first `count` slots of a page, in every state of its pool.
  virtual void copy_page(PageId from, PageId to, int count) = 0;
  virtual void copy_window_page(PageId /*from*/, PageId /*to*/, int /*count*/) {}

  // Whether run() carries out BatchSequence::compaction, and heeds `dropped`.
  virtual bool compacts() const { return false; }

  virtual void read_state(int state, const Slice& slice, StateRows out) const = 0;
  virtual void write_state(int state, const Slice& slice, ConstStateRows in) = 0;

  // For a state that f16 would round: its bytes in a page, or if it is recurrent in the cell of
  // that number. Slots past the slice, which starts at 0, are wiped. Empty for any other state.
  virtual std::span<std::byte> stored_state(int /*state*/, const Slice& /*slice*/) { return {}; }

  // The time spent in each kind of op since the last call. Empty if the device cannot tell.
  virtual std::vector<OpTime> take_profile() { return {}; }
};

class Backend {
 public:
  virtual ~Backend() = default;

  // What compile() would hold, without reading a weight.
  virtual MemoryPlan plan(const Graph& graph, const CompileOptions& options) const = 0;

  // The executor does not refer to `graph` or to this back end afterwards.
  virtual std::unique_ptr<Executor> compile(const Graph& graph, const CompileOptions& options) = 0;
};

}  // namespace nybble
