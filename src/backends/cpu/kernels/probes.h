#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/lanes.h"

// Loops that do nothing but multiply or read, to find what the machine can do.

namespace nybble::cpu {

template <typename S>
double exercise_multipliers(int rounds, float* sink) {
  using Dot = typename S::template Dot<false>;
  constexpr int kChains = 12;
  typename Dot::Sum sums[kChains];
  NYBBLE_UNROLL
  for (int i = 0; i < kChains; ++i) sums[i] = Dot::start(i);
  typename S::Bytes weights =
      S::both(S::load_bytes(reinterpret_cast<std::byte*>(sink)), S::broadcast_byte(15));
  const typename S::Bytes four = S::broadcast_four(reinterpret_cast<std::int8_t*>(sink));
  for (int round = 0; round < rounds; ++round) {
    NYBBLE_UNROLL
    for (int i = 0; i < kChains; ++i) {
      S::conceal(weights);  // or the product would be computed once
      sums[i] = Dot::add(sums[i], weights, four);
      // Or g++ keeps two copies of each sum, and the stores of those that spill set the pace.
      if constexpr (requires { S::conceal(sums[i]); }) S::conceal(sums[i]);
    }
  }
  typename S::Float total = S::broadcast(0);
  NYBBLE_UNROLL
  for (int i = 0; i < kChains; ++i) total = S::add(total, Dot::finish(sums[i]));
  S::store(sink, total);
  return 4.0 * S::kWidth * kChains * rounds;
}

template <typename S>
void read_streams(const std::byte* data, std::size_t bytes, int streams, float* sink) {
  using F = Floats<S>;
  constexpr std::size_t kStep = 256;
  const std::size_t length = bytes / streams / kStep * kStep;
  F best = F::all(0);
  for (std::size_t at = 0; at < length; at += kStep) {
    for (int stream = 0; stream < streams; ++stream) {
      const auto* floats = reinterpret_cast<const float*>(data + stream * length + at);
      NYBBLE_UNROLL
      for (int line = 0; line < 4; ++line) prefetch(floats + 256 + line * kLanes);
      best = max(best, max(max(F::load(floats), F::load(floats + kLanes)),
                           max(F::load(floats + 2 * kLanes), F::load(floats + 3 * kLanes))));
    }
  }
  best.store(sink);
}

}  // namespace nybble::cpu
