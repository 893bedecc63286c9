#pragma once

#include <memory>
#include <span>

#include "base/buffer.h"
#include "engine/engine.h"
#include "engine/scheduler.h"

namespace nybble::speculation {

// A draft model with a cache and a scheduler of its own. It follows each sequence in a shadow, and
// only when it is asked for guesses: then it reads what it missed in one go, as it would a prompt.
class Drafter {
 public:
  explicit Drafter(DraftModel model);

  // Brings the shadow's tokens up to the sequence's. False once that has outgrown the draft
  // model's context. A shadow takes its memory the first time, for `most_tokens` in all.
  bool follow(Sequence& shadow, const Sequence& sequence, int most_tokens);

  // Has the next step go on from `token`. False if there is no room for that.
  bool guess(Sequence& shadow, TokenId token) { return scheduler_.guess(shadow, token); }

  // Runs the shadows' next rows.
  void step();

  // What the last step gave for the shadow's next token. Empty if it is still catching up.
  std::span<float> logits(const Sequence& shadow);

  void leave(Sequence& shadow);

  // Drops every shadow and all that is cached.
  void reset() { scheduler_.reset(); }

 private:
  DraftModel model_;
  Scheduler scheduler_;
  Buffer logits_;                      // picked rows x logits_width
  std::span<Sequence* const> owners_;  // of those rows
};

}  // namespace nybble::speculation
