#pragma once

#include <algorithm>

namespace nybble::speculation {

// A moving average of how often one kind of draft token is accepted. It starts at `usual`.
class Odds {
 public:
  explicit Odds(float usual) : usual_(usual), value_(usual) {}

  float value() const { return value_; }

  void add(bool right) {
    weight_ = std::min(weight_ + 1, kMemory);
    value_ += ((right ? 1.0F : 0.0F) - value_) / weight_;
  }

  // Drifts back towards the usual rate, after a step that gave no evidence. A kind that did poorly
  // is thus tried again later.
  void relax() { value_ += (usual_ - value_) / (2 * kMemory); }

 private:
  static constexpr float kMemory = 40;  // guesses

  float usual_;
  float value_;
  float weight_ = 4;  // the usual value counts as this many observations
};

}  // namespace nybble::speculation
