#include "rounding/calibration/extra_bits.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace nybble::calibration {
namespace {

// The divergence that rounding causes per weight, relative to one another. They follow the
// gradients of SmolLM2 and GPT-2, which no measure from a forward pass predicted better.
double worth_of(const InputGroup& group, const Reader& reader) {
  constexpr double kExpertsShare = 0.25;  // most tokens never meet a given expert
  switch (reader.makes) {
    case Reader::Makes::queries:
      return 0.8;
    case Reader::Makes::keys:
      return 1.4 * std::sqrt(reader.sharing);
    case Reader::Makes::values:
      return 1.7 * std::sqrt(reader.sharing);
    case Reader::Makes::other:
      break;
  }
  const double worth = group.role == Role::contraction    ? 1.5
                       : group.role == Role::mixer_output ? 1.3
                                                          : 1.2;
  return group.routed ? worth * kExpertsShare : worth;
}

// The first and the last layers count up to three times.
double depth_factor(double depth) { return 1 + 2 * std::pow(2 * depth - 1, 8); }

struct Raise {
  double worth = 0;
  std::size_t rank = 0;  // breaks ties
  Encoding encoding;
  std::vector<Weight> weights;  // a gate and its `up` go together, and stay one product
};

double size_of(const Weight& weight) { return 1.0 * weight.rows() * weight.columns(); }

}  // namespace

void spend_extra_bits(std::span<const InputGroup> groups, double bits) {
  std::vector<Raise> raises;
  double budget = 0;
  for (const InputGroup& group : groups) {
    const std::size_t first = raises.size();
    const double depth = depth_factor(1.0 * group.node / std::max(1, groups.back().node));
    for (const Reader& reader : group.readers) {
      if (group.role == Role::head || reader.weight.encoding() != Encoding::sym_int4) continue;
      budget += bits * size_of(reader.weight);
      if (raises.size() == first || group.role != Role::expansion) {
        raises.push_back({worth_of(group, reader) * depth, raises.size(), Encoding::sym_int5});
      }
      raises.back().weights.push_back(reader.weight);
    }
  }
  // Each bit takes away three quarters of the error that is left.
  for (std::size_t i = 0, count = raises.size(); i < count; ++i) {
    raises.push_back({raises[i].worth / 4, count + i, Encoding::sym_int6, raises[i].weights});
  }
  std::ranges::sort(raises, {}, [](const Raise& r) { return std::pair(-r.worth, r.rank); });

  for (const Raise& raise : raises) {
    const double step =
        bits_per_weight(raise.encoding) - bits_per_weight(raise.weights.front().encoding());
    double cost = 0;
    for (const Weight& weight : raise.weights) cost += step * size_of(weight);
    if (cost > budget) continue;
    budget -= cost;
    for (const Weight& weight : raise.weights) weight.set_encoding(raise.encoding);
  }
}

}  // namespace nybble::calibration
