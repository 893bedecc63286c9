#include "engine/speculation/guesser.h"

#include <algorithm>
#include <cstddef>

namespace nybble::speculation {

void DraftRecord::review(std::span<const std::int32_t> tokens) {
  if (pending_.empty()) overall_.relax();
  bool right = true;
  for (std::size_t i = 0; right && i < pending_.size() && first_ + i < tokens.size(); ++i) {
    right = tokens[first_ + i] == pending_[i].token;
    overall_.add(right);
    odds_[pending_[i].kind].add(right);
  }
  pending_.clear();
  first_ = static_cast<int>(tokens.size());
}

float DraftRecord::note(std::int32_t token, float probability) {
  const int kinds = static_cast<int>(odds_.size());
  // Not above 0 if it is not a number.
  const int kind = probability > 0
                       ? static_cast<int>(std::min(probability, 0.99F) * static_cast<float>(kinds))
                       : 0;
  pending_.push_back({token, kind});
  return odds_[kind].value();
}

}  // namespace nybble::speculation
