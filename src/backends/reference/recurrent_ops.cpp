#include "backends/reference/recurrent_ops.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

namespace nybble::reference {
namespace {

std::vector<double> unit_vector(std::span<const float> x) {
  double squares = DeltaRule::kEpsilon;
  for (const double value : x) squares += value * value;
  std::vector<double> unit(x.begin(), x.end());
  for (double& value : unit) value /= std::sqrt(squares);
  return unit;
}

}  // namespace

void advance(const Convolve& op, std::span<const float> x, std::span<float> state,
             std::span<float> out) {
  std::vector<float> rows(state.begin(), state.end());
  rows.insert(rows.end(), x.begin(), x.end());
  for (std::size_t column = 0; column < x.size(); ++column) {
    double sum = 0;
    for (std::size_t i = column; i < rows.size(); i += x.size()) {
      sum += static_cast<double>(op.weights[i]) * rows[i];
    }
    out[column] = static_cast<float>(sum);
  }
  std::ranges::copy(std::span(rows).subspan(x.size()), state.begin());
}

void advance(const DeltaRule& op, std::span<const float> mixed, std::span<const float> steps,
             std::span<const float> strengths, std::span<float> state, std::span<float> out) {
  const std::size_t keys = op.key_size;
  const std::size_t values = op.value_size;
  for (int head = 0; head < op.value_heads; ++head) {
    const int key_head = op.key_head(head);
    const auto query = unit_vector(mixed.subspan(key_head * keys, keys));
    const auto key = unit_vector(mixed.subspan((op.key_heads + key_head) * keys, keys));
    const auto value = mixed.subspan(2 * keys * op.key_heads + head * values, values);
    const double step = static_cast<double>(steps[head]) + op.step_bias[head];
    const double softplus = std::max(step, 0.0) + std::log1p(std::exp(-std::fabs(step)));
    const double decay = std::exp(-op.rates[head] * softplus);
    const double strength = 1 / (1 + std::exp(-static_cast<double>(strengths[head])));

    for (std::size_t v = 0; v < values; ++v) {
      const auto memory = [&](std::size_t k) -> float& {
        return state[(head * keys + k) * values + v];
      };
      double recalled = 0;
      for (std::size_t k = 0; k < keys; ++k) recalled += decay * memory(k) * key[k];
      double read = 0;
      for (std::size_t k = 0; k < keys; ++k) {
        memory(k) =
            static_cast<float>(decay * memory(k) + key[k] * strength * (value[v] - recalled));
        read += memory(k) * query[k];
      }
      out[head * values + v] = static_cast<float>(read / std::sqrt(op.key_size));
    }
  }
}

}  // namespace nybble::reference
