#include "graph/rotary.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/overloaded.h"

namespace nybble {
namespace {

// The frequencies at the base that makes the last pair `stretch` times slower.
auto stretched(double base, int pairs, double stretch) {
  base *= std::pow(stretch, pairs / std::max(pairs - 1.0, 1.0));
  return [=](int pair) {
    return static_cast<float>(std::pow(base, -static_cast<double>(pair) / pairs));
  };
}

}  // namespace

int Rotary::pairs() const {
  return std::visit(
      Overloaded{[](const FixedFrequencies& f) { return static_cast<int>(f.values.size()); },
                 [](const SwitchedFrequencies& f) { return static_cast<int>(f.up_to.size()); },
                 [](const GrowingFrequencies& f) { return f.pairs; },
                 [](const SteppedFrequencies& f) { return f.pairs; }},
      frequencies);
}

int Rotary::regime(int length) const {
  return std::visit(
      Overloaded{[](const FixedFrequencies&) { return 0; },
                 [&](const SwitchedFrequencies& f) { return length > f.threshold ? 1 : 0; },
                 [&](const GrowingFrequencies& f) { return std::max(length - f.threshold, 0); },
                 [&](const SteppedFrequencies& f) {
                   const auto passed = static_cast<unsigned>(std::max(length - 1, 0) / f.threshold);
                   return 32 - std::countl_zero(passed);
                 }},
      frequencies);
}

void Rotary::angles(const RowPlace& place, std::span<float> cosines, std::span<float> sines) const {
  const int length = std::max(place.prompt_length, place.index + 1);
  float size = magnitude;
  if (logarithmic_from > 0 && place.index >= logarithmic_from) {
    size *= static_cast<float>(std::log(place.index + 1) / std::log(logarithmic_from));
  }
  const auto fill = [&](const auto& frequency) {
    for (int pair = 0, count = pairs(); pair < count; ++pair) {
      // The product is rounded to f32 as it was when the models were trained.
      const float angle =
          static_cast<float>(place.coordinates[axes.empty() ? 0 : axes[pair]]) * frequency(pair);
      cosines[pair] = std::cos(angle) * size;
      sines[pair] = std::sin(angle) * size;
    }
  };
  std::visit(
      Overloaded{
          [&](const FixedFrequencies& f) { fill([&](int pair) { return f.values[pair]; }); },
          [&](const SwitchedFrequencies& f) {
            fill([&](int pair) { return (length > f.threshold ? f.beyond : f.up_to)[pair]; });
          },
          [&](const GrowingFrequencies& f) {
            fill(stretched(f.base, f.pairs, f.factor * regime(length) / f.threshold + 1));
          },
          [&](const SteppedFrequencies& f) {
            fill(stretched(f.base, f.pairs, std::ldexp(2.0, regime(place.prompt_length)) - 1));
          }},
      frequencies);
}

}  // namespace nybble
