#include "backends/cpu/compaction_runner.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/cache_codes.h"
#include "graph/compaction.h"

namespace nybble::cpu {
namespace {

// Of one query head: its observed rows, then their tops and their totals.
std::size_t observer_floats(const Attention& op) {
  return static_cast<std::size_t>(op.head_size + 2) * kObservedRows;
}

std::size_t page_key_floats(const Attention& op) {
  return std::size_t{kPageTokens} * padded_head(op.head_size);
}

std::size_t key_head_floats(const Attention& op, std::size_t context) {
  static_assert(sizeof(int) == sizeof(float));
  return 3 * context + page_key_floats(op) + observer_floats(op) * (op.heads / op.kv_heads);
}

CacheSlot slot_in(std::span<const PageId> pages, int slot) {
  return {pages[slot / kPageTokens], slot % kPageTokens};
}

}  // namespace

CompactionRunner::CompactionRunner(const Kernels& kernels, ThreadPool& pool, const Graph& graph,
                                   const Limits& limits)
    : kernels_(kernels), pool_(pool), context_(limits.context), scratch_(bytes(graph, limits)) {}

std::size_t CompactionRunner::bytes(const Graph& graph, const Limits& limits) {
  std::size_t floats = 0;
  for (const Node& node : graph.nodes) {
    if (const auto* op = std::get_if<Attention>(&node.op)) {
      floats = std::max(floats, key_head_floats(*op, limits.context) * op->kv_heads);
    }
  }
  return sizeof(float) * floats;
}

void CompactionRunner::run(const AttentionRunner::Call& call) {
  if (call.pool != CachePool::full) return;
  for (const BatchSequence& sequence : call.batch.sequences) {
    const Compaction& compaction = sequence.compaction;
    if (compaction.kept == 0) continue;
    pool_.for_each(call.op.kv_heads, [&](int head, int) {
      float* own = scratch_.as<float>() + head * key_head_floats(call.op, context_);
      const std::span votes(own, sequence.cached_in(call.pool) + sequence.rows - kObservedRows);
      vote(call, sequence, head, votes, own + 3 * context_);
      const std::span<const int> kept =
          choose_kept_slots(votes, compaction.kept, {own + context_, context_},
                            {reinterpret_cast<int*>(own + 2 * context_), context_});
      const HeadCache cache = call.cache.head(call.op.state, head);
      for_kept_slots(sequence, kept, [&](int from, int to) {
        copy_slot(cache, slot_in(sequence.pages[call.pool], from), slot_in(compaction.pages, to));
      });
    });
  }
}

void CompactionRunner::vote(const AttentionRunner::Call& call, const BatchSequence& sequence,
                            int head, std::span<float> votes, float* scratch) const {
  const Attention& op = call.op;
  const int group = op.heads / op.kv_heads;
  const int size = op.head_size;
  const Rows keys{scratch, static_cast<std::size_t>(padded_head(size))};
  const auto observer = [&](int member) {
    return scratch + page_key_floats(op) + member * observer_floats(op);
  };
  const std::size_t tops = static_cast<std::size_t>(size) * kObservedRows;  // in an observer

  const int first_row = sequence.first_row + sequence.rows - kObservedRows;
  for (int member = 0; member < group; ++member) {
    for (int row = 0; row < kObservedRows; ++row) {
      const float* query = call.queries.data + (first_row + row) * call.queries.stride +
                           static_cast<std::size_t>(head * group + member) * size;
      for (int i = 0; i < size; ++i)
        observer(member)[(row / 16 * size + i) * 16 + row % 16] = query[i];
    }
    std::fill_n(observer(member) + tops, kObservedRows, std::numeric_limits<float>::lowest());
    std::fill_n(observer(member) + tops + kObservedRows, kObservedRows, 0.0F);
  }
  std::ranges::fill(votes, 0.0F);

  const HeadCache cache = call.cache.head(op.state, head);
  const auto earlier = static_cast<int>(votes.size());
  for (const bool voting : {false, true}) {
    const int end = voting ? earlier : earlier + kObservedRows;
    for (int first = 0; first < end; first += kPageTokens) {
      const int slots = std::min(kPageTokens, end - first);
      for (int slot = 0; slot < slots; ++slot) {
        decode_key(cache, slot_in(sequence.pages[call.pool], first + slot),
                   keys.data + slot * keys.stride);
      }
      for (int member = 0; member < group; ++member) {
        kernels_.observe({.queries = observer(member),
                          .keys = keys,
                          .slots = slots,
                          .head_size = size,
                          .first_observed = earlier - first,
                          .scale = op.scale,
                          .soft_cap = op.soft_cap,
                          .tops = observer(member) + tops,
                          .totals = observer(member) + tops + kObservedRows,
                          .votes = voting ? &votes[first] : nullptr});
      }
    }
  }
}

}  // namespace nybble::cpu
