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

// The draft model's acceptance rate in one reply: overall, and by the probability that it gave its
// tokens.
class DraftRecord {
 public:
  float odds() const { return overall_.value(); }

  void reserve(int guesses) { pending_.reserve(guesses); }

  // Checks the last round's draft tokens against the sampled ones, and starts a new round.
  void review(std::span<const std::int32_t> tokens);

  // Records the round's next draft token, to which the draft model gave `probability`. Returns the
  // estimated odds that it is accepted.
  float note(std::int32_t token, float probability);

 private:
  struct Pending {
    std::int32_t token = 0;
    int kind = 0;
  };

  int first_ = 0;  // the position of the first that is pending
  std::vector<Pending> pending_;
  Odds overall_{0.9F};
  // By probability: 0 to 0.2, 0.2 to 0.4, and so on.
  std::array<Odds, 5> odds_{Odds(0.35F), Odds(0.5F), Odds(0.65F), Odds(0.8F), Odds(0.95F)};
};

// One request's state for speculative decoding.
struct Guesser {
  explicit Guesser(const Request& request)
      : lookahead(request.lookahead), lookup(request.lookup_ngram.value_or(kUsualNgram)) {}

  std::optional<int> lookahead;
  PromptLookup lookup;
  DraftRecord record;
  Sequence shadow;  // its copy in the draft model's scheduler; empty while not in use
};

}  // namespace nybble::speculation
