#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/checked.h"
#include "graph/graph.h"

namespace nybble {

// The KV cache is paged. A page has a slot for each of kPageTokens tokens, and slot s of a sequence
// lies in the page at index s / kPageTokens of its list.
using PageId = std::int32_t;
inline constexpr int kPageTokens = 64;

// Each attention state lies in one pool of pages, and each pool numbers its pages from 0. States
// share a pool if they keep their tokens equally long.
enum class CachePool : std::uint8_t {
  full,    // holds every token of a sequence
  window,  // for sliding-window attention: a sequence gives pages back as its window moves on
};
inline constexpr std::array kCachePools = {CachePool::full, CachePool::window};

// One value for each pool. `{x}` sets the full pool's, and leaves the others empty.
template <typename T>
struct PerPool {
  std::array<T, kCachePools.size()> values{};

  T& operator[](CachePool pool) { return values[static_cast<std::size_t>(pool)]; }
  const T& operator[](CachePool pool) const { return values[static_cast<std::size_t>(pool)]; }
};

// Recurrent states are not paged. A cell is a state slot: it holds all the recurrent states of one
// sequence after some number of tokens.
using CellId = std::int32_t;

// Asks for a copy of the recurrent states in `cell`, after the sequence's first `rows` rows of the
// step.
struct Snapshot {
  int rows = 0;
  CellId cell = 0;
};

// SnapKV, which shrinks a prompt's cache in the full pool. It runs in the step that holds the
// prompt's last kObservedRows tokens. Each key head keeps those tokens, and the earlier ones that
// they attend to most.
inline constexpr int kObservedRows = 32;
struct Compaction {
  // Slots that each key head keeps: more than kObservedRows, and fewer than it has. 0 turns it off.
  int kept = 0;
  // The pages that receive them, in order. The last entries may be the sequence's own last pages,
  // which are then overwritten in place.
  std::span<const PageId> pages;
};

// The rows of one sequence in a step. In each pool they go to the slots from cached_in(pool) on.
struct BatchSequence {
  int first_row = 0;
  int rows = 0;
  int cached = 0;         // tokens that earlier steps computed
  int prompt_length = 0;  // some rotary frequencies depend on it
  // Enough for the cached tokens and the new rows. In the window pool, an entry that lies before
  // every row's window may be any page.
  PerPool<std::span<const PageId>> pages;
  // The length of a prefix with bidirectional attention. All of it must come in one step.
  int two_way = 0;

  // Recurrent states are read from the start cell, or are zeros if nothing is cached, and are
  // written to the end cell. The two may be the same. No other sequence of the step uses a cell
  // that this one writes.
  CellId start_cell = 0;
  CellId end_cell = 0;
  std::span<const Snapshot> snapshots;  // by ascending rows

  // Number of cached tokens that SnapKV removed. In the full pool, a later token's slot is its
  // position minus this.
  int dropped = 0;
  Compaction compaction;

  int cached_in(CachePool pool) const {
    return pool == CachePool::full ? cached - dropped : cached;
  }
};

// For MutualAttention: a run of a batch's rows, and the run of rows that they attend to.
struct Window {
  int first_row = 0;
  int rows = 0;
  int first_key = 0;
  int keys = 0;  // from 1 to Limits::context
};

// The input of one step. Each row is one token.
struct Batch {
  std::span<const std::int32_t> tokens;      // one per row
  std::span<const std::int32_t> positions;   // one per row: its index in its sequence
  std::span<const float* const> spliced;     // empty, or per row null or an embedding to use
  std::span<const BatchSequence> sequences;  // in row order
  std::span<const std::int32_t> picked;      // ascending rows that want logits; may be empty
  std::span<const Coordinates> coordinates;  // one per row; if empty, every axis is the position
  std::span<const float* const> inputs;      // one per row, if the graph has an Input
  std::span<const Window> windows;  // cover every row once, if a MutualAttention is windowed

  RowPlace place(const BatchSequence& sequence, int row) const {
    const std::int32_t index = positions[row];
    return {coordinates.empty() ? Coordinates{index, index, index} : coordinates[row], index,
            sequence.prompt_length};
  }
};

// Calls visit(window) for each window of the batch, or if `op` is not windowed for each sequence.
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

// The sizes that an executor is built for. It allocates everything up front.
struct Limits {
  int rows = 0;         // per step
  int picked_rows = 0;  // per step
  int sequences = 0;    // per step
  int context = 0;      // tokens per sequence
  PerPool<int> pages;
  int cells = 0;  // for a graph with recurrent state, at least 2
  // The longest sliding window that the window pool serves. With 0, every state lies in the full
  // pool, which is all that some back ends have.
  int window = 0;

  CachePool pool_of(const StateSpec& state) const {
    const bool fits = state.kind == StateKind::windowed && state.window <= window;
    return fits ? CachePool::window : CachePool::full;
  }

  // The size of the full pool: in tokens, and in sequences of the whole context, rounded up.
  int cache_tokens() const { return pages[CachePool::full] * kPageTokens; }
  int whole_contexts() const {
    return divide_up(pages[CachePool::full], divide_up(context, kPageTokens));
  }
};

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

// Keys and values as they travel between devices: f16 bits in the shape [token][head][dimension].
// The keys are already rotated.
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

  // Copies the first `count` slots of a page, in every state of the pool.
  virtual void copy_page(CachePool pool, PageId from, PageId to, int count) = 0;

  // Whether run() carries out BatchSequence::compaction, and heeds `dropped`.
  virtual bool compacts() const { return false; }

  // `state` indexes Graph::states, and the slice's page is one of that state's pool.
  virtual void read_state(int state, const Slice& slice, StateRows out) const = 0;
  virtual void write_state(int state, const Slice& slice, ConstStateRows in) = 0;

  // The raw bytes of a state in one page, for saving and restoring it exactly. Empty if the f16 of
  // read_state() is exact already. The slice must start at slot 0, and the slots after it are
  // wiped. For a recurrent state, `slice.page` is a cell.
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
