#include "backends/cpu/mutual_attention_runner.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "base/checked.h"

namespace nybble::cpu {
namespace {

// With their partials and a segment of the cache, this many queries stay in the second-level cache.
constexpr int kQueriesTogether = 192;
constexpr int kPartsPerThread = 4;

std::size_t page_floats(int head_size) {
  return std::size_t{2} * kPageTokens * padded_head(head_size);
}

std::size_t working_floats(int head_size) {
  return attention_scratch(head_size) +
         std::size_t{kQueriesTogether} * (padded_head(head_size) + partial_size(head_size));
}

std::size_t thread_floats(const Graph& graph, const Limits& limits) {
  std::size_t floats = 0;
  for (const Node& node : graph.nodes) {
    if (const auto* op = std::get_if<MutualAttention>(&node.op)) {
      floats =
          std::max(floats, working_floats(op->head_size) +
                               page_floats(op->head_size) * divide_up(limits.context, kPageTokens));
    }
  }
  return floats;
}

}  // namespace

MutualAttentionRunner::MutualAttentionRunner(const Kernels& kernels, ThreadPool& pool,
                                             const Graph& graph, const Limits& limits)
    : kernels_(kernels),
      pool_(pool),
      thread_floats_(thread_floats(graph, limits)),
      scratch_(bytes(graph, limits, pool.threads())) {
  if (thread_floats_ == 0) return;
  pages_.resize(divide_up(limits.context, kPageTokens));
  std::iota(pages_.begin(), pages_.end(), 0);
  parts_.reserve(limits.rows);
}

std::size_t MutualAttentionRunner::bytes(const Graph& graph, const Limits& limits, int threads) {
  return sizeof(float) * thread_floats(graph, limits) * threads;
}

void MutualAttentionRunner::run(const Call& call) {
  // Each part lays the keys out anew, so windows are cut only as far as the threads need.
  const int heads = call.op.heads;
  const int share =
      static_cast<int>(call.batch.tokens.size()) * heads / (kPartsPerThread * pool_.threads());
  const int most = round_up(std::max(share, 1), kQueriesTogether);
  parts_.clear();
  for_windows(call.op, call.batch, [&](const Window& window) {
    for (int done = 0; done < window.rows; done += most) {
      parts_.push_back({window.first_row + done, std::min(most, window.rows - done),
                        window.first_key, window.keys});
    }
  });

  std::atomic<bool> finite = true;
  pool_.for_each(static_cast<int>(parts_.size()) * heads, [&](int task, int thread) {
    float* scratch = scratch_.as<float>() + thread * thread_floats_;
    if (!run_head(call, parts_[task / heads], task % heads, scratch)) finite = false;
  });
  if (!finite) {
    fail(ErrorKind::bad_file,
         "an encoder's layer computed values that are not finite; its input, weights or config are "
         "damaged");
  }
}

bool MutualAttentionRunner::run_head(const Call& call, const Window& window, int head,
                                     float* scratch) const {
  const int size = call.op.head_size;
  const auto cell = [&](Rows rows, int row) {
    return rows.data + row * rows.stride + static_cast<std::size_t>(head) * size;
  };
  float* queries = scratch + attention_scratch(size);
  const Rows partials{queries + kQueriesTogether * padded_head(size),
                      static_cast<std::size_t>(partial_size(size))};
  auto* keys = reinterpret_cast<std::byte*>(scratch + working_floats(size));
  const std::size_t page_bytes = sizeof(float) * page_floats(size);
  const HeadCache cache{.keys = keys,
                        .values = keys + page_bytes / 2,
                        .page_bytes = page_bytes,
                        .head_size = size,
                        .type = CacheType::f32};
  for (int slot = 0; slot < window.keys; ++slot) {
    const int row = window.first_key + slot;
    if (!kernels_.remember(cache, slot / kPageTokens, slot % kPageTokens, cell(call.keys, row),
                           cell(call.values, row))) {
      return false;
    }
  }

  // To the kernel, the rows are the query heads of one token in the last slot, so they see all.
  const int end = window.first_row + window.rows;
  for (int first = window.first_row; first < end; first += kQueriesTogether) {
    const int count = std::min(kQueriesTogether, end - first);
    for (int r = 0; r < count; ++r)
      std::copy_n(cell(call.queries, first + r), size, queries + r * size);
    const Queries all{.cache = cache,
                      .pages = pages_.data(),
                      .values = {queries, 0},
                      .tokens = 1,
                      .group = count,
                      .first_slot = window.keys - 1,
                      .scale = call.op.scale};
    for (int segment = 0; segment < divide_up(window.keys, kSegmentTokens); ++segment) {
      kernels_.attend(all, {.index = segment}, segment > 0, partials, scratch);
    }
    for (int r = 0; r < count; ++r) {
      const float* sums = partials.data + r * partials.stride;
      const float inverse = 1 / sums[padded_head(size) + 1];
      float* out = cell(call.out, first + r);
#pragma omp simd
      for (int i = 0; i < size; ++i) out[i] = sums[i] * inverse;
    }
  }
  return true;
}

}  // namespace nybble::cpu
