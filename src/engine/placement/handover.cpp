#include "engine/placement/handover.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <utility>

namespace nybble::placement {
namespace {

std::size_t slot_width(const StateSpec& state) {
  return static_cast<std::size_t>(state.heads) * state.head_size;
}

}  // namespace

HandOver::HandOver(std::vector<StateSpec> states, std::shared_ptr<ThreadPool> pool)
    : states_(std::move(states)), pool_(std::move(pool)), rows_(bytes(states_, pool_->threads())) {}

std::size_t HandOver::bytes(const std::vector<StateSpec>& states, int threads) {
  std::size_t widest = 0;
  for (const StateSpec& state : states) widest = std::max(widest, slot_width(state));
  return widest * kPageTokens * 2 * sizeof(std::uint16_t) * threads;
}

void HandOver::copy(const Executor& from, Executor& to, std::span<const Transfer> transfers) {
  if (transfers.empty()) return;
  const Limits pooled{.window = std::max(from.limits().window, to.limits().window)};
  const std::size_t per_thread = rows_.size() / sizeof(std::uint16_t) / pool_->threads();
  const auto copy_state = [&](int state, int thread) {
    std::uint16_t* keys = rows_.as<std::uint16_t>() + thread * per_thread;
    for (const auto& [source, target, cache_pool] : transfers) {
      if (cache_pool != pooled.pool_of(states_[state])) continue;
      const std::size_t size = source.count * slot_width(states_[state]);
      from.read_state(state, source, {{keys, size}, {keys + size, size}});
      to.write_state(state, {target, source.first, source.count},
                     {{keys, size}, {keys + size, size}});
    }
  };

  const auto states = static_cast<int>(states_.size());
  // Waking the threads for each token that an accelerator decodes would keep them spinning.
  if (transfers.size() <= 2 && transfers.front().source.count == 1) {
    for (int state = 0; state < states; ++state) copy_state(state, 0);
    return;
  }
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  pool_->for_each(states, [&](int state, int thread) {
    try {
      copy_state(state, thread);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

void HandOver::copy(const Executor& from, Executor& to, std::span<const Slice> slices) {
  std::vector<Transfer> transfers;
  transfers.reserve(slices.size());
  for (const Slice& slice : slices) transfers.push_back({slice, slice.page});
  copy(from, to, transfers);
}

}  // namespace nybble::placement
