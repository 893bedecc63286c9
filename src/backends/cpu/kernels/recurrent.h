#pragma once

#include <cmath>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/lanes.h"

// Both kernels take one token after another, so the bits do not depend on where a step ends.

namespace nybble::cpu {

template <typename S>
void convolve(const Convolution& work) {
  using F = Floats<S>;
  const int remembered = work.taps - 1;
  // Row -1 is the last one of the history.
  const auto row = [&](int index) NYBBLE_LAMBDA -> const float* {
    return index < 0 ? work.history + (remembered + index) * work.columns
                     : work.x.data + index * work.x.stride;
  };
  for (int token = 0; token < work.tokens; ++token) {
    for (int column = 0; column < work.columns; column += kLanes) {
      const int left = work.columns - column;
      F sum = F::all(0);
      for (int tap = 0; tap < work.taps; ++tap) {
        sum = fma(F::load_first(work.weights + tap * work.weight_stride + column, left),
                  F::load_first(row(token - remembered + tap) + column, left), sum);
      }
      sum.store_first(work.out.data + token * work.out.stride + column, left);
    }
  }
  for (int i = 0; i < remembered; ++i) {
    std::memmove(work.history + i * work.columns, row(work.tokens - remembered + i),
                 sizeof(float) * work.columns);
  }
}

template <typename S>
NYBBLE_INLINE float inverse_length(const float* x, int count) {
  using F = Floats<S>;
  F squares = F::all(0);
  for (int i = 0; i < count; i += kLanes) {
    const F value = F::load_first(x + i, count - i);
    squares = fma(value, value, squares);
  }
  return 1 / sqrtf(squares.sum() + DeltaRule::kEpsilon);
}

// kBlocks blocks of `lanes` value dimensions, from `first` on. They need no other part of the
// memory, so they stay in the first-level cache for all the tokens.
template <typename S, int kBlocks>
NYBBLE_INLINE void delta_blocks(const DeltaHead& head, int first, int lanes) {
  using F = Floats<S>;
  const int keys = head.key_size;
  float* const memory = head.memory + first * keys;
  const auto at = [&](int block, int key)
                      NYBBLE_LAMBDA { return memory + (block * keys + key) * lanes; };
  for (int token = 0; token < head.tokens; ++token) {
    const auto row = [&](const Rows& rows)
                         NYBBLE_LAMBDA { return rows.data + token * rows.stride; };
    const float* query = row(head.queries);
    const float* key = row(head.keys);
    const float step = *row(head.steps) + head.step_bias;
    const float decay = expf(-head.rate * (step > 20 ? step : log1pf(expf(step))));
    const float key_scale = inverse_length<S>(key, keys);
    const F strength = F::all(key_scale / (1 + expf(-*row(head.strengths))));

    F sums[kBlocks];
    F changes[kBlocks];
    for (F& sum : sums) sum = F::all(0);
    for (int k = 0; k < keys; ++k) {
      NYBBLE_UNROLL
      for (int b = 0; b < kBlocks; ++b) {
        sums[b] = fma(F::load_first(at(b, k), lanes), F::all(key[k]), sums[b]);
      }
    }
    NYBBLE_UNROLL
    for (int b = 0; b < kBlocks; ++b) {
      const F value = F::load_first(row(head.values) + first + b * kLanes, lanes);
      changes[b] = fma(sums[b], F::all(-decay * key_scale), value) * strength;
      sums[b] = F::all(0);
    }
    for (int k = 0; k < keys; ++k) {
      const F key_lanes = F::all(key[k]);
      const F query_lanes = F::all(query[k]);
      NYBBLE_UNROLL
      for (int b = 0; b < kBlocks; ++b) {
        const F updated =
            fma(key_lanes, changes[b], F::load_first(at(b, k), lanes) * F::all(decay));
        updated.store_first(at(b, k), lanes);
        sums[b] = fma(updated, query_lanes, sums[b]);
      }
    }
    const F query_scale = F::all(inverse_length<S>(query, keys) / sqrtf(static_cast<float>(keys)));
    NYBBLE_UNROLL
    for (int b = 0; b < kBlocks; ++b) {
      (sums[b] * query_scale).store_first(row(head.out) + first + b * kLanes, lanes);
    }
  }
}

template <typename S>
void delta_rule(const DeltaHead& head) {
  constexpr int kBlocks = larger(1, 4 * S::kWidth / kLanes);  // four chains of sums
  int first = 0;
  for (; first + kBlocks * kLanes <= head.value_size; first += kBlocks * kLanes) {
    delta_blocks<S, kBlocks>(head, first, kLanes);
  }
  for (; first < head.value_size; first += kLanes) {
    delta_blocks<S, 1>(head, first, smaller(kLanes, head.value_size - first));
  }
}

}  // namespace nybble::cpu
