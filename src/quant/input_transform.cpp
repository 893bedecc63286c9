#include "quant/input_transform.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "quant/hadamard.h"

namespace nybble {
namespace {

void mix(std::span<float> values) {
  static const Hadamard hadamard = hadamard_for(preferred_isa());
  hadamard(values);
}

void multiply(const float* a, const float* b, std::span<float> out) {
#pragma omp simd
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = a[i] * b[i];
}

}  // namespace

void InputTransform::apply(const float* x, int first, std::span<float> out) const {
  const float* ordered = x + first;
  if (!order.empty()) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = x[order[first + i]];
    ordered = out.data();
  }
  if (!scales.empty()) {
    multiply(ordered, &scales[first], out);
  } else if (order.empty()) {
    std::copy_n(ordered, out.size(), out.begin());
  }
  if (hadamard) mix(out);
}

void InputTransform::encode_row(std::span<float> row) const {
  if (!order.empty()) {
    const std::vector<float> plain(row.begin(), row.end());
    for (std::size_t i = 0; i < row.size(); ++i) row[i] = plain[order[i]];
  }
#pragma omp simd
  for (std::size_t i = 0; i < scales.size(); ++i) row[i] /= scales[i];
  if (hadamard) mix(row);
}

void InputTransform::decode_row(std::span<float> row) const {
  if (hadamard) mix(row);
  multiply(row.data(), scales.data(), row.first(scales.size()));
  if (!order.empty()) {
    const std::vector<float> ordered(row.begin(), row.end());
    for (std::size_t i = 0; i < row.size(); ++i) row[order[i]] = ordered[i];
  }
}

bool InputTransform::fits(int columns) const {
  const auto covers = [&](const auto& step) {
    return step.empty() || std::cmp_equal(step.size(), columns);
  };
  if (!covers(order) || !covers(scales)) return false;
  std::vector<bool> seen(order.size());
  for (const int input : order) {
    if (input < 0 || input >= columns || seen[input]) return false;
    seen[input] = true;
  }
  return std::ranges::all_of(scales, [](float scale) { return std::isnormal(scale) && scale > 0; });
}

bool same_transform(const InputTransform* a, const InputTransform* b) {
  if (a == b) return true;
  return a != nullptr && b != nullptr && a->scales.empty() && b->scales.empty() &&
         a->order == b->order && a->hadamard == b->hadamard;
}

}  // namespace nybble
