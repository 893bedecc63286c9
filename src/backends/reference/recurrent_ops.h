#pragma once

#include <span>

#include "graph/ops.h"

// The ops that have a recurrent state, for one token. Each updates `state` and fills `out`.
namespace nybble::reference {

// The state is the taps - 1 rows before `x`, oldest first.
void advance(const Convolve& op, std::span<const float> x, std::span<float> state,
             std::span<float> out);

// The state has the shape [value head][key dimension][value dimension].
void advance(const DeltaRule& op, std::span<const float> mixed, std::span<const float> steps,
             std::span<const float> strengths, std::span<float> state, std::span<float> out);

}  // namespace nybble::reference
