#pragma once

#include <string_view>

#include "engine/placement/handover.h"
#include "graph/backend.h"

namespace nybble::placement {

// The distance of a device's logits from the CPU's is their root mean square difference, divided by
// the standard deviation of the CPU's. Each row's mean is subtracted first.
// Equal logits give 0, constant ones 1, and unrelated ones of the same size 1.4.
inline constexpr double kRoundingDistance = 0.35;
inline constexpr double kRequantizedDistance = 0.8;  // for weights that were rounded once more

// The limits that the CPU's executor needs for check_agreement().
Limits agreement_limits(int context);

// Compares a few tokens' logits with the CPU's: from a prompt, from decoding on a cache that the
// CPU handed over, and from the CPU decoding on the device's cache. Gives the largest distance, or
// throws ErrorKind::device if it is above `limit`. Overwrites the first page of both. An executor
// with no pages is an encoder, and is compared on a few made-up rows.
double check_agreement(const Graph& graph, std::string_view name, Executor& device, Executor& cpu,
                       HandOver& handover, double limit);

}  // namespace nybble::placement
