#pragma once

#include <list>
#include <optional>
#include <random>
#include <vector>

#include "engine/generation.h"
#include "engine/speculation/bet.h"
#include "engine/speculation/drafter.h"

namespace nybble::speculation {

// Chooses what each decoding sequence guesses in the next step: from its own text, by the draft
// model, or nothing, whichever promises the most tokens per time.
//
// Guesses only add rows. Every token is still picked from the model's own logits, with the
// request's own random numbers, and the row after it counts only if it was guessed right. So a
// reply does not depend on anything here.
class Speculator {
 public:
  // `draft` may have no executor.
  Speculator(Scheduler& scheduler, Sampler& sampler, const EngineSpec& spec, DraftModel draft);

  // Before the scheduler plans. Unless `by_default` or there is a draft model, only the requests
  // that name a lookahead guess. A draft model that fails is dropped.
  void guess(std::list<Generation>& active, bool by_default);

  // Before the generation goes.
  void leave(Generation& generation);

  // Once all have left: the draft model forgets what it has cached.
  void reset();

 private:
  struct Turn {
    Generation* generation = nullptr;
    int most = 0;  // guesses
    Bet bet;
    // A draft that draws the request's next numbers mostly samples what the model will.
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
  std::vector<Turn> turns_;  // of those that the draft model is guessing for
};

}  // namespace nybble::speculation
