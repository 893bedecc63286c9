#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "engine/page_table.h"
#include "engine/speculation/odds.h"

namespace nybble::speculation {

inline constexpr int kUsualNgram = 16;

// Prompt lookup decoding: finds where the last tokens occurred before, and drafts what followed
// them there. Every prediction is checked against the sampled tokens, even if no step ran it, so it
// learns for free how far to trust a match of each length in this text. When the reply edits a
// passage that it was copying, it expects the copy to resume.
class PromptLookup {
 public:
  struct Guess {
    std::int32_t token = 0;
    float odds = 0;  // if the guesses before it are right
  };

  // Matches at most the last `ngram` tokens.
  explicit PromptLookup(int ngram) : ngram_(ngram) {}

  // Finds the best match, and of equal ones the latest, in one scan. `keys` only ever grow.
  void search(std::span<const RowKey> keys);

  // The token `ahead` places after the keys of the last search. Unset where there is no match, or
  // it runs into an image.
  std::optional<Guess> guess(std::span<const RowKey> keys, int ahead) const;

 private:
  RowKey predicted(std::span<const RowKey> keys, int ahead) const;
  int kind(int ahead) const;
  void learn(std::span<const RowKey> keys);
  bool would_resume(int source) const;

  int ngram_;
  int length_ = 0;   // of the keys that were searched
  int source_ = 0;   // the position after the match
  int matched_ = 0;  // its tokens
  bool resumes_ = false;

  // Where the last long copy broke off, in its source and in the text.
  struct Edit {
    int source = 0;
    int at = 0;
  };
  std::optional<Edit> edit_;

  // For matches of 1, 2, 3, 4 to 5, 6 to 8, 9 to 15 and more tokens; then for those that resume a
  // copy, of 1 and of 2 to 8.
  std::array<Odds, 9> odds_{Odds(0.15F), Odds(0.25F), Odds(0.4F), Odds(0.5F), Odds(0.65F),
                            Odds(0.8F),  Odds(0.92F), Odds(0.6F), Odds(0.8F)};
};

}  // namespace nybble::speculation
