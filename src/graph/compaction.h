#pragma once

#include <span>

#include "graph/backend.h"

namespace nybble {

// Chooses the slots that one key head keeps in a Compaction, and returns them in order.
//
// `votes` has one entry for each slot before the observed rows: the attention that it got from
// those rows, summed over them, in the query head where that sum is largest. The votes are
// max-pooled over three slots on either side, and the earlier slot wins a tie. `pooled` and `slots`
// are scratch, with an entry for each slot of the sequence.
std::span<const int> choose_kept_slots(std::span<const float> votes, int kept,
                                       std::span<float> pooled, std::span<int> slots);

// Calls move(from, to) for each kept slot. `from` is a slot in the sequence's pages, and `to` one
// in the compaction's. These may overlap, so the calls come in an order in which no slot is
// overwritten before it has been moved.
template <typename Move>
void for_kept_slots(const BatchSequence& sequence, std::span<const int> kept, const Move& move) {
  const std::size_t pages = sequence.pages[CachePool::full].size();
  const auto offset = static_cast<int>(pages - sequence.compaction.pages.size()) * kPageTokens;
  const auto count = static_cast<int>(kept.size());
  int rising = 0;  // how many move to later slots; the rest move to earlier ones
  while (rising < count && kept[rising] <= offset + rising) ++rising;
  for (int index = rising - 1; index >= 0; --index) move(kept[index], index);
  for (int index = rising; index < count; ++index) move(kept[index], index);
}

}  // namespace nybble
