#pragma once

#include <memory>
#include <span>

#include "base/buffer.h"
#include "engine/engine.h"
#include "engine/scheduler.h"

namespace nybble::speculation {

// Runs the draft model, with a cache and a scheduler of its own. Each sequence has a shadow, which
// is its copy in that scheduler. A shadow is updated only when draft tokens are wanted, and then
// catches up in one prefill.
class Drafter {
 public:
  explicit Drafter(DraftModel model);

  // Brings the shadow's tokens up to the sequence's. False once they exceed the draft model's
  // context. The first call reserves memory for `most_tokens`.
  bool follow(Sequence& shadow, const Sequence& sequence, int most_tokens);

  // Appends a draft token for the next step to continue from. False if there is no room.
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
