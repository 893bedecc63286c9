#pragma once

#include <algorithm>

namespace nybble::speculation {

// How often one kind of guess was right of late, starting from what is usual for that kind.
class Odds {
 public:
  explicit Odds(float usual) : usual_(usual), value_(usual) {}

  float value() const { return value_; }

  void add(bool right) {
    weight_ = std::min(weight_ + 1, kMemory);
    value_ += ((right ? 1.0F : 0.0F) - value_) / weight_;
  }

  // For a step that gave no evidence. Guesses that did not pay are so tried again in time.
  void relax() { value_ += (usual_ - value_) / (2 * kMemory); }

 private:
  static constexpr float kMemory = 40;  // guesses

  float usual_;
  float value_;
  float weight_ = 4;  // the usual value counts as so many guesses
};

}  // namespace nybble::speculation
