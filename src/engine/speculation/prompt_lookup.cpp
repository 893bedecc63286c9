#include "engine/speculation/prompt_lookup.h"

#include <algorithm>

namespace nybble::speculation {
namespace {

// A longer match would say no more, and in a text that repeats it would make a scan quadratic.
constexpr int kLongestMatch = 64;

constexpr int kLongCopy = 8;      // tokens; a shorter match is often chance
constexpr int kLongestEdit = 16;  // the tokens that it adds, and those that it skips
constexpr int kResumeBonus = 4;   // a match that resumes a copy counts as so much longer

}  // namespace

void PromptLookup::search(std::span<const RowKey> keys) {
  learn(keys);
  length_ = static_cast<int>(keys.size());
  matched_ = 0;
  const int most = std::min(ngram_, kLongestMatch);
  const RowKey* text = keys.data();
  const int unbeatable = most + (edit_ ? kResumeBonus : 0);
  for (int end = length_ - 1, best = 0; end > 0 && best < unbeatable; --end) {
    int run = 0;
    while (run < most && run < end && text[end - 1 - run] == text[length_ - 1 - run]) ++run;
    if (run == 0) continue;
    const bool resumes = would_resume(end);
    const int score = run + (resumes ? kResumeBonus : 0);
    // Of two places to resume at, the one that skips less.
    if (score < best || (score == best && !(resumes && resumes_))) continue;
    best = score;
    matched_ = run;
    source_ = end;
    resumes_ = resumes;
  }
}

// Checks the last search's prediction against the keys that came since.
void PromptLookup::learn(std::span<const RowKey> keys) {
  const int length = static_cast<int>(keys.size());
  bool right = matched_ > 0;
  for (int ahead = 0; right && length_ + ahead < length; ++ahead) {
    right = keys[length_ + ahead] == predicted(keys, ahead);
    odds_[kind(ahead)].add(right);
    if (!right && matched_ + ahead + (resumes_ ? kResumeBonus : 0) >= kLongCopy) {
      edit_ = Edit{.source = source_ + ahead, .at = length_ + ahead};
    }
  }
  if (edit_ && length - edit_->at > kLongestEdit) edit_.reset();
}

bool PromptLookup::would_resume(int source) const {
  return edit_ && source > edit_->source && source <= edit_->source + kLongestEdit;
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
  const int run = matched_ + ahead;
  if (resumes_ && run <= kLongCopy) return static_cast<int>(kShortest.size()) + std::min(run, 2);
  return static_cast<int>(std::ranges::upper_bound(kShortest, run) - kShortest.begin());
}

}  // namespace nybble::speculation
