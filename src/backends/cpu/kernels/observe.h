#pragma once

#include "backends/cpu/kernels/attention.h"

namespace nybble::cpu {

// Each lane is one of the observed rows, so a softmax over the slots never crosses lanes.
template <typename S>
void observe(const Observation& work) {
  using F = Floats<S>;
  constexpr int kVectors = kObservedRows / kLanes;
  float scores[kPageTokens * kObservedRows];
  Column<float> columns[kVectors];
  for (int v = 0; v < kVectors; ++v) {
    const float* column = work.queries + v * work.head_size * kLanes;
    columns[v] = {column, reinterpret_cast<const std::byte*>(column)};
  }
  for (int slot = 0, rows = 0; slot < work.slots; slot += rows) {
    rows = next_tile(work.slots - slot, kFloatRows<S>);
    multiply_rows<S>({.a = work.keys.data + slot * work.keys.stride,
                      .a_stride = work.keys.stride,
                      .depth = work.head_size,
                      .sums = scores + slot * kObservedRows,
                      .row_stride = kObservedRows,
                      .column_stride = kLanes,
                      .fresh = true,
                      .ahead_step = 0},
                     rows, columns, kVectors);
  }
  scale_values<S>(scores, work.scale * kLog2E, work.slots * kObservedRows, scores);
  if (work.soft_cap > 0) {
    soft_cap<S>(scores, work.soft_cap * kLog2E, work.slots * kObservedRows, scores);
  }
  const auto score = [&](int slot, int v) NYBBLE_LAMBDA {
    return F::load(scores + slot * kObservedRows + v * kLanes);
  };

  if (work.votes != nullptr) {
    for (int slot = 0; slot < work.slots; ++slot) {
      F weights = F::all(0);
      for (int v = 0; v < kVectors; ++v) {
        weights = weights + exp2(score(slot, v) - F::load(work.tops + v * kLanes)) /
                                F::load(work.totals + v * kLanes);
      }
      const float vote = weights.sum();
      if (vote > work.votes[slot]) work.votes[slot] = vote;
    }
    return;
  }

  for (int slot = larger(0, work.first_observed); slot < work.slots; ++slot) {
    for (int row = 0; row < slot - work.first_observed; ++row) {
      scores[slot * kObservedRows + row] = kMaskedScore;
    }
  }
  for (int v = 0; v < kVectors; ++v) {
    const F old_top = F::load(work.tops + v * kLanes);
    F top = old_top;
    for (int slot = 0; slot < work.slots; ++slot) top = max(score(slot, v), top);
    F total = F::load(work.totals + v * kLanes) * exp2(old_top - top);
    for (int slot = 0; slot < work.slots; ++slot) total = total + exp2(score(slot, v) - top);
    top.store(work.tops + v * kLanes);
    total.store(work.totals + v * kLanes);
  }
}

}  // namespace nybble::cpu
