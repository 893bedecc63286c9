#pragma once

#include <cmath>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/lanes.h"

namespace nybble::cpu {

inline constexpr float kLog2E = 1.44269504F;

template <typename S>
NYBBLE_INLINE Floats<S> activated(Activation activation, const Floats<S>& x) {
  using F = Floats<S>;
  if (activation == Activation::relu) return max(x, F::all(0));
  if (activation == Activation::gelu_erf) {
    // Abramowitz and Stegun 7.1.26 gives erfc within 1.5e-7.
    const F t = F::all(1) / fma(abs(x), F::all(0.3275911F * 0.70710678F), F::all(1));
    F series = fma(F::all(1.061405429F), t, F::all(-1.453152027F));
    series = fma(series, t, F::all(1.421413741F));
    series = fma(series, t, F::all(-0.284496736F));
    series = fma(series, t, F::all(0.254829592F));
    const F erfc = series * t * exp2(x * x * F::all(-0.5F * kLog2E));
    return fma(abs(x) * erfc, F::all(-0.5F), max(x, F::all(0)));
  }
  // The rest come from sigmoid(y), since (1 + tanh(y / 2)) / 2 = sigmoid(y).
  const F slope = activation == Activation::gelu_tanh
                      ? fma(x * x, F::all(1.59576912F * 0.044715F), F::all(1.59576912F))
                      : F::all(activation == Activation::gelu_quick ? 1.702F
                               : activation == Activation::tanh     ? 2
                                                                    : 1);
  const F divisor = F::all(1) + exp2(min(x * slope * F::all(-kLog2E), F::all(80)));
  if (activation == Activation::sigmoid) return F::all(1) / divisor;
  return activation == Activation::tanh ? F::all(2) / divisor - F::all(1) : x / divisor;
}

template <typename S>
void activate(Activation activation, const float* x, const float* factor, int count, float* out) {
  using F = Floats<S>;
  for (int i = 0; i < count; i += kLanes) {
    F result = activated(activation, F::load_first(x + i, count - i));
    if (factor != nullptr) result = result * F::load_first(factor + i, count - i);
    result.store_first(out + i, count - i);
  }
}

template <typename S>
void add(const float* a, const float* b, int count, float* out) {
  using F = Floats<S>;
  for (int i = 0; i < count; i += kLanes) {
    (F::load_first(a + i, count - i) + F::load_first(b + i, count - i))
        .store_first(out + i, count - i);
  }
}

template <typename S>
void normalize(const float* x, int count, NormKind kind, float epsilon, const float* gain,
               const float* bias, float* out) {
  using F = Floats<S>;
  if (kind == NormKind::layer) {
    F total = F::all(0);
    for (int i = 0; i < count; i += kLanes) total = total + F::load_first(x + i, count - i);
    const F mean = F::all(total.sum() / static_cast<float>(count));
    for (int i = 0; i < count; i += kLanes) {
      (F::load_first(x + i, count - i) - mean).store_first(out + i, count - i);
    }
    x = out;
  }
  F squares = F::all(0);
  for (int i = 0; i < count; i += kLanes) {
    const F value = F::load_first(x + i, count - i);
    squares = fma(value, value, squares);
  }
  const F scale = F::all(1 / sqrtf(squares.sum() / static_cast<float>(count) + epsilon));
  for (int i = 0; i < count; i += kLanes) {
    F result = F::load_first(x + i, count - i) * scale * F::load_first(gain + i, count - i);
    if (bias != nullptr) result = result + F::load_first(bias + i, count - i);
    result.store_first(out + i, count - i);
  }
}

template <typename S>
void rotate(const float* head, int pairs, const float* cosines, const float* sines, float* out) {
  using F = Floats<S>;
  for (int i = 0; i < pairs; i += kLanes) {
    const int left = pairs - i;
    const F a = F::load_first(head + i, left);
    const F b = F::load_first(head + pairs + i, left);
    const F cosine = F::load_first(cosines + i, left);
    const F sine = F::load_first(sines + i, left);
    (a * cosine - b * sine).store_first(out + i, left);
    (b * cosine + a * sine).store_first(out + pairs + i, left);
  }
}

template <typename S>
void scale_values(const float* x, float factor, int count, float* out) {
  using F = Floats<S>;
  for (int i = 0; i < count; i += kLanes) {
    (F::load_first(x + i, count - i) * F::all(factor)).store_first(out + i, count - i);
  }
}

// tanh y = (1 - e) / (1 + e), where e = exp(-2 y). A NaN stays one.
template <typename S>
void soft_cap(const float* x, float limit, int count, float* out) {
  using F = Floats<S>;
  for (int i = 0; i < count; i += kLanes) {
    const F value = F::load_first(x + i, count - i);
    const F e = exp2(min(value * F::all(-2 * kLog2E / limit), F::all(80)));
    fma(value, F::all(0), F::all(limit) * (F::all(1) - e) / (F::all(1) + e))
        .store_first(out + i, count - i);
  }
}

// A plain loop, since the compiler knows each instruction set's shuffles.
template <typename S>
void rotate_neighbours(const float* head, int pairs, const float* cosines, const float* sines,
                       float* __restrict out) {
  for (int i = 0; i < pairs; ++i) {
    const float a = head[2 * i];
    const float b = head[2 * i + 1];
    out[2 * i] = a * cosines[i] - b * sines[i];
    out[2 * i + 1] = b * cosines[i] + a * sines[i];
  }
}

}  // namespace nybble::cpu
