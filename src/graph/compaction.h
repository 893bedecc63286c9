#pragma once

#include <span>

#include "graph/backend.h"

namespace nybble {

// Chooses the slots that one key head keeps in a Compaction, and returns them in order.
//
// `votes` has one entry for each slot before the observed rows: the attention that those rows gave
// it, summed over the rows, in the query head that gave it most. A slot counts as much as the best
// within three slots of it, and among equals the earlier stays. `pooled` and `slots` are room for
// as many entries as the sequence has slots.
std::span<const int> choose_kept_slots(std::span<const float> votes, int kept,
                                       std::span<float> pooled, std::span<int> slots);

// Calls move(from, to) for each of `kept`: from that slot of the sequence's pages to its index in
// the compaction's, which may be the same pages. No slot is overwritten before it has been moved.
template <typename Move>
void for_kept_slots(const BatchSequence& sequence, std::span<const int> kept, const Move& move) {
  const auto offset =
      static_cast<int>(sequence.pages.size() - sequence.compaction.pages.size()) * kPageTokens;
  const auto count = static_cast<int>(kept.size());
  int rising = 0;  // the first so many go to later slots, and the rest to earlier ones
  while (rising < count && kept[rising] <= offset + rising) ++rising;
  for (int index = rising - 1; index >= 0; --index) move(kept[index], index);
  for (int index = rising; index < count; ++index) move(kept[index], index);
}

}  // namespace nybble
