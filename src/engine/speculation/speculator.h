#pragma once

#include <list>
#include <optional>
#include <random>
#include <vector>

#include "engine/generation.h"
#include "engine/speculation/bet.h"
#include "engine/speculation/drafter.h"

namespace nybble::speculation {

// Chooses each decoding sequence's draft tokens for the next step: from prompt lookup, from the
// draft model, or none, whichever promises the most tokens per unit of time.
//
// Draft tokens only add rows. Every token is still sampled from the model's own logits, with the
// request's own random numbers, and a draft token is kept only if it equals the sampled one. So the
// reply does not depend on anything here.
class Speculator {
 public:
  // `draft` may have no executor.
  Speculator(Scheduler& scheduler, Sampler& sampler, const EngineSpec& spec, DraftModel draft);

  // Call it before the scheduler plans. All requests get draft tokens if `by_default` is set or
  // there is a draft model, and otherwise only those that set a lookahead. A draft model that fails
  // is dropped.
  void guess(std::list<Generation>& active, bool by_default);

  // Call it before the generation is destroyed.
  void leave(Generation& generation);

  // Clears the draft model's cache. Every generation must have left.
  void reset();

 private:
  struct Turn {
    Generation* generation = nullptr;
    int most = 0;  // draft tokens
    Bet bet;
    // A copy of the request's generator. With the same random numbers, the draft model mostly
    // samples the token that the model will.
    std::mt19937_64 random;
  };

  void plan_guesses(Generation& generation, int most, const Bet& plain);
  void take_turns();
  bool take_draft(Turn& turn);

  Scheduler& scheduler_;
  Sampler& sampler_;
  Costs costs_;
  int emitted_tokens_;
  decltype(DraftModel::on_dropped) on_draft_dropped_;
  std::optional<Drafter> drafter_;
  std::vector<Turn> turns_;  // the sequences that the draft model is drafting for
};

}  // namespace nybble::speculation
