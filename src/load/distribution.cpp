#include "load/distribution.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace nybble {

Distribution::Distribution(std::span<const float> logits)
    : logits_(logits), top_(std::ranges::max_element(logits_) - logits_.begin()) {
  const float largest = logits_[top_];
  double sum = 0;
  for (const float logit : logits_) sum += std::exp(logit - largest);
  log_sum_ = largest + std::log(sum);
  if (!std::isfinite(log_sum_)) {
    fail(ErrorKind::bad_file,
         "the model gave logits that are not finite; its weights or its config are damaged");
  }
}

double Distribution::divergence(const Distribution& other) const {
  double sum = 0;
  for (std::size_t token = 0; token < logits_.size(); ++token) {
    const double own = log_probability(token);
    const float probability = std::exp(static_cast<float>(own));
    if (probability > 0) sum += probability * (own - other.log_probability(token));
  }
  return sum;
}

}  // namespace nybble
