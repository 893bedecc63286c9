#include "backends/cpu/attention_runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <limits>

#include "base/checked.h"
#include "graph/row_error.h"

namespace nybble::cpu {
namespace {

// With their partials and a segment of the cache, this many queries stay in the second-level cache.
constexpr int kTaskQueries = 256;
constexpr int kTasksPerThread = 4;
constexpr int kMaxSplitTokens = 8;
constexpr int kTokensRememberedTogether = 32;

int group_of(const Attention& op) { return op.heads / op.kv_heads; }

}  // namespace

AttentionRunner::AttentionRunner(const Kernels& kernels, ThreadPool& pool, const Graph& graph,
                                 const CompileOptions& options)
    : kernels_(kernels),
      pool_(pool),
      sizes_(sizes(graph, options)),
      scratch_(sizeof(float) * sizes_.thread_floats() * pool.threads()),
      split_(sizeof(float) * sizes_.split_floats),
      prepared_(pool.threads()) {
  chunks_.reserve(options.limits.rows);
}

AttentionRunner::Sizes AttentionRunner::sizes(const Graph& graph, const CompileOptions& options) {
  Sizes sizes;
  for (const Node& node : graph.nodes) {
    const auto* op = std::get_if<Attention>(&node.op);
    if (op == nullptr) continue;
    const std::size_t partial = partial_size(op->head_size);
    const std::size_t segments = divide_up<std::size_t>(options.limits.context, kSegmentTokens);
    const std::size_t queries = round_up(std::max(kTaskQueries, group_of(*op)), 16);
    sizes.kernel_floats =
        std::max<std::size_t>(sizes.kernel_floats, attention_scratch(op->head_size, options.cache));
    sizes.partial_floats = std::max(sizes.partial_floats, partial * queries);
    if (is_quantized(options.cache)) {
      sizes.prepared_floats =
          std::max(sizes.prepared_floats, prepared_query(op->head_size) * queries);
    }
    sizes.split_floats =
        std::max(sizes.split_floats, partial * kMaxSplitTokens * op->heads * segments);
  }
  return sizes;
}

std::size_t AttentionRunner::bytes(const Graph& graph, const CompileOptions& options, int threads) {
  const Sizes needed = sizes(graph, options);
  return sizeof(float) * (needed.thread_floats() * threads + needed.split_floats);
}

void AttentionRunner::run(const Call& call) {
  remember(call);
  const int tokens = cut_chunks(call);
  if (tokens == 0) return;
  const bool few_tasks = std::ssize(chunks_) * call.op.kv_heads < kTasksPerThread * pool_.threads();
  if (few_tasks && tokens <= kMaxSplitTokens && pool_.threads() > 1) {
    run_split(call);
  } else {
    run_whole(call);
  }
}

void AttentionRunner::remember(const Call& call) {
  const Attention& op = call.op;
  const int rows = static_cast<int>(call.batch.tokens.size());
  std::atomic<int> first_bad_row = rows;
  pool_.for_each(divide_up(rows, kTokensRememberedTogether), [&](int task, int thread) {
    const int begin = task * kTokensRememberedTogether;
    for (int head = 0; head < op.kv_heads; ++head) {
      const HeadCache cache = call.cache.head(op.state, head);
      const std::size_t column = static_cast<std::size_t>(head) * op.head_size;
      for (const BatchSequence& sequence : call.batch.sequences) {
        const int end =
            std::min(begin + kTokensRememberedTogether, sequence.first_row + sequence.rows);
        for (int row = std::max(begin, sequence.first_row); row < end; ++row) {
          const int slot = sequence.cached_in(call.pool) + row - sequence.first_row;
          const CacheSlot to{sequence.pages[call.pool][slot / kPageTokens], slot % kPageTokens};
          const float* key = call.keys.data + row * call.keys.stride + column;
          const float* value = call.values.data + row * call.values.stride + column;
          const bool stored = is_quantized(cache.type)
                                  ? encode_slot(cache, to, key, value, scratch(thread))
                                  : kernels_.remember(cache, to.page, to.index, key, value);
          if (stored) continue;
          int seen = first_bad_row;
          while (row < seen && !first_bad_row.compare_exchange_weak(seen, row)) {
          }
        }
      }
    }
  });
  if (first_bad_row < rows) {
    throw RowError(first_bad_row, fmt::format("layer {} computed values that are not finite; the "
                                              "model's weights or config are damaged",
                                              op.state));
  }
}

// Returns the tokens in all the chunks.
int AttentionRunner::cut_chunks(const Call& call) {
  const Attention& op = call.op;
  const int rows = static_cast<int>(call.batch.tokens.size());
  const int even_share = rows * op.kv_heads / (2 * kTasksPerThread * pool_.threads());
  int most =
      std::max(1, std::min(kTaskQueries / group_of(op), std::max(even_share, kMaxSplitTokens)));
  if (most > 2 * kMaxQueryTile) most -= most % kMaxQueryTile;  // whole tiles for any group size

  chunks_.clear();
  int tokens = 0;
  Chunk chunk;
  for (const BatchSequence& sequence : call.batch.sequences) {
    int begin = sequence.first_row;
    if (call.picked_only) {
      const auto picked = std::ranges::lower_bound(call.batch.picked, begin);
      begin = picked == call.batch.picked.end() ? rows : *picked;
    }
    // The last tokens see the most, so they go out first and the short tasks fill in at the end.
    for (int end = sequence.first_row + sequence.rows; end > begin; end -= chunk.tokens) {
      chunk.segments_before += chunk.segments;
      chunk.partials_before += chunk.segments * chunk.tokens;
      chunk.sequence = &sequence;
      chunk.tokens = std::min(most, end - begin);
      chunk.first_row = end - chunk.tokens;
      const int first_slot = sequence.cached_in(call.pool) + chunk.first_row - sequence.first_row;
      chunk.first_segment =
          op.window > 0 ? std::max(0, first_slot + 1 - op.window) / kSegmentTokens : 0;
      const int seen = std::max(first_slot + chunk.tokens, sequence.two_way);
      chunk.segments = divide_up(seen, kSegmentTokens) - chunk.first_segment;
      chunks_.push_back(chunk);
      tokens += chunk.tokens;
    }
  }
  return tokens;
}

void AttentionRunner::run_whole(const Call& call) {
  const int count = static_cast<int>(chunks_.size());
  pool_.for_each(count * call.op.kv_heads, [&](int task, int thread) {
    const Chunk& chunk = chunks_[task % count];
    const int head = task / count;
    const Queries queries = prepared_queries(call, chunk, head, thread);
    const Rows partials = fresh_partials(call, chunk, thread);
    for (int segment = 0; segment < chunk.segments; ++segment) {
      kernels_.attend(queries, segment_of(call, chunk, head, segment), true, partials,
                      scratch(thread));
    }
    finish(call, chunk, head, partials);
  });
}

void AttentionRunner::run_split(const Call& call) {
  const int heads = call.op.kv_heads;
  const std::size_t stride = partial_size(call.op.head_size);
  const auto split_partials = [&](const Chunk& chunk, int head, int segment) {
    const int tokens_before =
        chunk.partials_before * heads + (head * chunk.segments + segment) * chunk.tokens;
    return split_.as<float>() + stride * group_of(call.op) * tokens_before;
  };

  const int segments = chunks_.back().segments_before + chunks_.back().segments;
  std::ranges::fill(prepared_, Prepared{});
  pool_.for_ranges(segments * heads, 1, [&](int begin, int end, int thread) {
    Prepared& prepared = prepared_[thread];
    for (int task = begin; task < end; ++task) {
      const int head = task / segments;
      const Chunk* chunk = &chunks_.back();
      while (chunk->segments_before > task % segments) --chunk;
      const int segment = task % segments - chunk->segments_before;
      if (prepared.first_task != task - segment) {
        prepared = {task - segment, prepared_queries(call, *chunk, head, thread)};
      }
      kernels_.attend(prepared.queries, segment_of(call, *chunk, head, segment), false,
                      {split_partials(*chunk, head, segment), stride}, scratch(thread));
    }
  });

  pool_.for_each(static_cast<int>(chunks_.size()) * heads, [&](int task, int thread) {
    const Chunk& chunk = chunks_[task / heads];
    const int head = task % heads;
    const Rows partials = fresh_partials(call, chunk, thread);
    for (int segment = 0; segment < chunk.segments; ++segment) {
      const float* next = split_partials(chunk, head, segment);
      for (int query = 0; query < chunk.tokens * group_of(call.op); ++query) {
        kernels_.merge(partials.data + query * stride, next + query * stride, call.op.head_size);
      }
    }
    finish(call, chunk, head, partials);
  });
}

// The segment, with pages to prefetch: those of the next segment, or else the next chunk or head.
Segment AttentionRunner::segment_of(const Call& call, const Chunk& chunk, int head,
                                    int index) const {
  Segment segment{.index = chunk.first_segment + index};
  const Chunk* next = &chunk;
  if (++index == chunk.segments) {
    index = 0;
    if (next++ == &chunks_.back()) {
      next = chunks_.data();
      if (++head == call.op.kv_heads) return segment;
    }
  }
  const HeadCache cache = call.cache.head(call.op.state, head);
  const std::span<const PageId> pages = next->sequence->pages[call.pool];
  const int first = (next->first_segment + index) * kSegmentPages;
  const int used =
      divide_up(next->sequence->cached_in(call.pool) + next->sequence->rows, kPageTokens);
  for (int page = first; page < std::min(used, first + kSegmentPages); ++page) {
    segment.upcoming[page - first] = cache.keys + pages[page] * cache.page_bytes;
  }
  return segment;
}

Queries AttentionRunner::prepared_queries(const Call& call, const Chunk& chunk, int head,
                                          int thread) const {
  const Attention& op = call.op;
  const std::size_t column = static_cast<std::size_t>(head) * group_of(op) * op.head_size;
  const Queries queries{
      .cache = call.cache.head(op.state, head),
      .pages = chunk.sequence->pages[call.pool].data(),
      .values = {call.queries.data + chunk.first_row * call.queries.stride + column,
                 call.queries.stride},
      .tokens = chunk.tokens,
      .group = group_of(op),
      .first_slot =
          chunk.sequence->cached_in(call.pool) + chunk.first_row - chunk.sequence->first_row,
      .window = op.window,
      .scale = op.scale,
      .two_way = chunk.sequence->two_way,
      .soft_cap = op.soft_cap,
      .slopes = op.slopes.empty() ? nullptr : &op.slopes[head * group_of(op)],
      .prepared = scratch(thread) + sizes_.kernel_floats + sizes_.partial_floats};
  kernels_.prepare(queries, scratch(thread));
  return queries;
}

Rows AttentionRunner::fresh_partials(const Call& call, const Chunk& chunk, int thread) const {
  const int size = call.op.head_size;
  const Rows partials{scratch(thread) + sizes_.kernel_floats,
                      static_cast<std::size_t>(partial_size(size))};
  const int count = chunk.tokens * group_of(call.op);
  std::fill_n(partials.data, count * partials.stride, 0.0F);
  for (int query = 0; query < count; ++query) {
    partials.data[query * partials.stride + padded_head(size)] =
        std::numeric_limits<float>::lowest();
  }
  return partials;
}

void AttentionRunner::finish(const Call& call, const Chunk& chunk, int head, Rows partials) {
  const int size = call.op.head_size;
  const int group = group_of(call.op);
  const bool mixed = is_quantized(call.cache.head(call.op.state, head).type);
  for (int query = 0; query < chunk.tokens * group; ++query) {
    float* sums = partials.data + query * partials.stride;
    if (mixed) unmix_channels(sums, size);
    const float inverse = 1 / sums[padded_head(size) + 1];
    float* out = call.out.data + (chunk.first_row + query / group) * call.out.stride +
                 static_cast<std::size_t>(head * group + query % group) * size;
#pragma omp simd
    for (int i = 0; i < size; ++i) out[i] = sums[i] * inverse;
  }
}

}  // namespace nybble::cpu
