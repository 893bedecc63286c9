#include "engine/speculation/speculator.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstddef>
#include <utility>

#include "nybble/error.h"

namespace nybble::speculation {
namespace {

bool is_replying(const Generation& generation) {
  return !generation.paused && generation.length() > generation.prompt_length &&
         generation.rows_left() == 1;
}

}  // namespace

Speculator::Speculator(Scheduler& scheduler, Sampler& sampler, const EngineSpec& spec,
                       DraftModel draft)
    : scheduler_(scheduler),
      sampler_(sampler),
      costs_(spec.costs),
      emitted_tokens_(spec.emitted_tokens),
      on_draft_dropped_(std::move(draft.on_dropped)) {
  if (!draft.executor) return;
  turns_.reserve(draft.executor->limits().picked_rows);
  drafter_.emplace(std::move(draft));
}

void Speculator::guess(std::list<Generation>& active, bool by_default) {
  const auto replying = static_cast<int>(std::ranges::count_if(active, is_replying));
  turns_.clear();
  for (Generation& generation : active) {
    // One that gets no rows leaves the draft model's cache to the others.
    generation.guesser().shadow.paused = generation.paused || generation.pages.empty();
    if (!is_replying(generation)) continue;
    const int asked = generation.guesser().lookahead.value_or(by_default || drafter_ ? INT_MAX : 0);
    // The last row gives a token too.
    const int most =
        std::min({asked, generation.tokens_left() - 1, scheduler_.guess_room(generation)});
    if (most > 0) plan_guesses(generation, most, Bet(costs_, replying));
  }
  try {
    take_turns();
  } catch (const Error& error) {
    // No reply depends on the draft model. The guesses that it has made stay.
    for (Generation& generation : active) leave(generation);
    drafter_.reset();
    if (on_draft_dropped_) on_draft_dropped_(error.what());
  }
}

// The sequences share the draft model's steps.
void Speculator::take_turns() {
  while (!turns_.empty()) {
    drafter_->step();
    for (std::size_t index = turns_.size(); index-- > 0;) {
      if (take_draft(turns_[index])) continue;
      turns_[index] = turns_.back();
      turns_.pop_back();
    }
  }
}

void Speculator::plan_guesses(Generation& generation, int most, const Bet& plain) {
  Guesser& guesser = generation.guesser();
  guesser.lookup.search(generation.keys);
  Bet looked_up = plain;
  int count = 0;
  for (; count < most; ++count) {
    const auto next = guesser.lookup.guess(generation.keys, count);
    if (!next || !looked_up.pays(next->odds)) break;
    looked_up.add_guess(next->odds);
  }

  if (drafter_) {
    guesser.record.review(generation.tokens);
    const float odds = guesser.record.odds();
    Bet drafted = plain;
    for (int ahead = 0; ahead < most && drafted.drafting_pays(odds); ++ahead) {
      drafted.add_drafting();
      drafted.add_guess(odds);
    }
    if (drafted.rate() > looked_up.rate() &&
        drafter_->follow(guesser.shadow, generation,
                         generation.length() + generation.tokens_left())) {
      guesser.record.reserve(static_cast<int>(generation.guesses.tokens.capacity()));
      turns_.push_back({&generation, most, plain, generation.random()});
      return;
    }
  }

  for (int ahead = 0; ahead < count; ++ahead) {
    const auto next = guesser.lookup.guess(generation.keys, ahead);
    if (!next || !scheduler_.guess(generation, next->token)) break;
  }
}

// Takes the guess of the draft model's last step. True if the turn goes on.
bool Speculator::take_draft(Turn& turn) {
  Generation& generation = *turn.generation;
  Guesser& guesser = generation.guesser();
  std::span<float> logits = drafter_->logits(guesser.shadow);
  // A shadow that made way for another has lost the turn's guesses.
  if (logits.empty() || guesser.shadow.guesses.tokens != generation.guesses.tokens) return false;
  logits = logits.first(std::min<std::size_t>(logits.size(), emitted_tokens_));
  const TokenId token = sampler_.pick(logits, generation.rule(), generation.tokens, turn.random);
  const float odds =
      guesser.record.note(token, std::exp(logits[token] - sampler_.log_normalizer(logits)));
  turn.bet.add_drafting();
  if (!turn.bet.pays(odds) || !scheduler_.guess(generation, token)) return false;
  turn.bet.add_guess(odds);
  return std::ssize(generation.guesses.tokens) < turn.most &&
         turn.bet.drafting_pays(guesser.record.odds()) && drafter_->guess(guesser.shadow, token);
}

void Speculator::leave(Generation& generation) {
  if (drafter_) drafter_->leave(generation.guesser().shadow);
}

void Speculator::reset() {
  if (drafter_) drafter_->reset();
}

}  // namespace nybble::speculation
