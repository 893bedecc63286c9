#include "engine/speculation/prompt_lookup.h"

#include <algorithm>

namespace nybble::speculation {
namespace {

// A longer match would say no more, and in a text that repeats it would make a scan quadratic.
constexpr int kLongestMatch = 64;

}  // namespace

void PromptLookup::search(std::span<const RowKey> keys) {
  const int length = static_cast<int>(keys.size());
  bool right = matched_ > 0;
  for (int ahead = 0; right && length_ + ahead < length; ++ahead) {
    right = keys[length_ + ahead] == predicted(keys, ahead);
    odds_[kind(ahead)].add(right);
  }

  length_ = length;
  matched_ = 0;
  const int most = std::min(ngram_, kLongestMatch);
  const RowKey* text = keys.data();
  for (int end = length - 1; end > matched_ && matched_ < most; --end) {
    int run = 0;
    while (run < most && run < end && text[end - 1 - run] == text[length - 1 - run]) ++run;
    if (run <= matched_) continue;
    matched_ = run;
    source_ = end;
  }
}

std::optional<PromptLookup::Guess> PromptLookup::guess(std::span<const RowKey> keys,
                                                       int ahead) const {
  if (matched_ == 0 || predicted(keys, ahead) < 0) return std::nullopt;
  return Guess{static_cast<std::int32_t>(predicted(keys, ahead)), odds_[kind(ahead)].value()};
}

// A match that reaches the end of the text goes on in a loop.
RowKey PromptLookup::predicted(std::span<const RowKey> keys, int ahead) const {
  return keys[source_ + ahead % (length_ - source_)];
}

// Each right guess lengthens the match.
int PromptLookup::kind(int ahead) const {
  constexpr std::array kShortest = {2, 3, 4, 6, 9, 16};
  return static_cast<int>(std::ranges::upper_bound(kShortest, matched_ + ahead) -
                          kShortest.begin());
}

}  // namespace nybble::speculation
