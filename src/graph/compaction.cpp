#include "graph/compaction.h"

#include <algorithm>
#include <numeric>

namespace nybble {

std::span<const int> choose_kept_slots(std::span<const float> votes, int kept,
                                       std::span<float> pooled, std::span<int> slots) {
  constexpr int kReach = 3;
  const auto earlier = static_cast<int>(votes.size());
  for (int slot = 0; slot < earlier; ++slot) {
    pooled[slot] = 0;  // a NaN never replaces it, so the order below is a strict one
    for (int other = std::max(0, slot - kReach); other <= std::min(earlier - 1, slot + kReach);
         ++other) {
      pooled[slot] = std::max(pooled[slot], votes[other]);
    }
  }
  const auto chosen_end = slots.begin() + (kept - kObservedRows);
  std::iota(slots.begin(), slots.begin() + earlier, 0);
  std::nth_element(slots.begin(), chosen_end, slots.begin() + earlier, [&](int a, int b) {
    return pooled[a] != pooled[b] ? pooled[a] > pooled[b] : a < b;
  });
  std::sort(slots.begin(), chosen_end);
  std::iota(chosen_end, chosen_end + kObservedRows, earlier);
  return slots.first(kept);
}

}  // namespace nybble
