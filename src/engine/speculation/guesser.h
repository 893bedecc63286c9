#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/scheduler.h"
#include "engine/speculation/odds.h"
#include "engine/speculation/prompt_lookup.h"
#include "nybble/request.h"

namespace nybble::speculation {

// How well a draft model foresees one reply, in all and by how sure it was.
class DraftRecord {
 public:
  float odds() const { return overall_.value(); }

  void reserve(int guesses) { pending_.reserve(guesses); }

  // Checks the last round's guesses against the tokens that came, and starts a new round.
  void review(std::span<const std::int32_t> tokens);

  // Notes the round's next guess, which the draft model gave that probability. Returns its odds.
  float note(std::int32_t token, float probability);

 private:
  struct Pending {
    std::int32_t token = 0;
    int kind = 0;
  };

  int first_ = 0;  // the position of the first that is pending
  std::vector<Pending> pending_;
  Odds overall_{0.9F};
  // For each fifth of the probability.
  std::array<Odds, 5> odds_{Odds(0.35F), Odds(0.5F), Odds(0.65F), Odds(0.8F), Odds(0.95F)};
};

// What one request keeps for guessing ahead.
struct Guesser {
  explicit Guesser(const Request& request)
      : lookahead(request.lookahead), lookup(request.lookup_ngram.value_or(kUsualNgram)) {}

  std::optional<int> lookahead;
  PromptLookup lookup;
  DraftRecord record;
  Sequence shadow;  // the text as the draft model has it; empty while that does not follow it
};

}  // namespace nybble::speculation
