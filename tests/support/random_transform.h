#pragma once

#include <cmath>
#include <memory>
#include <utility>

#include "quant/input_transform.h"
#include "support/random_graph.h"

namespace nybble::testing {

// The bits of `steps` ask for an order, for scales and for the Hadamard step.
inline SharedTransform random_transform(RandomSource& random, int columns, int steps = 7) {
  InputTransform transform{.hadamard = (steps & 4) != 0};
  for (int i = 0; i < columns && (steps & 1) != 0; ++i) {
    transform.order.push_back(i);
    std::swap(transform.order[i], transform.order[random.between(0, i)]);
  }
  if ((steps & 2) != 0) transform.scales = random.floats(columns, 0.3F);
  for (float& scale : transform.scales) scale = std::exp(scale);
  return std::make_shared<InputTransform>(std::move(transform));
}

}  // namespace nybble::testing
