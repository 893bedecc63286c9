#pragma once

#include <cstddef>
#include <span>

namespace nybble {

// The softmax of one position's logits, which must outlive it. Throws if they are not finite.
class Distribution {
 public:
  explicit Distribution(std::span<const float> logits);

  std::size_t top() const { return top_; }
  double log_probability(std::size_t token) const { return logits_[token] - log_sum_; }

  // KL(this || other)
  double divergence(const Distribution& other) const;

 private:
  std::span<const float> logits_;
  std::size_t top_;
  double log_sum_ = 0;
};

}  // namespace nybble
