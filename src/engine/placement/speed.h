#pragma once

#include <functional>
#include <optional>

#include "engine/placement/handover.h"
#include "graph/backend.h"

namespace nybble::placement {

// What one model costs on one device.
struct Speed {
  // A step of n prompt rows takes step_seconds + n row_seconds. A device with static shapes is all
  // step_seconds, since it pads a short step.
  double step_seconds = 0;
  double row_seconds = 0;
  double decode_seconds = 0;    // per token
  double handover_seconds = 0;  // per slot, to or from the CPU, whichever is slower
  // Of the whole processor package, per token. Unset where the counter cannot be read.
  std::optional<double> prompt_joules;
  std::optional<double> decode_joules;

  double prompt_seconds(int rows) const;

  bool operator==(const Speed&) const = default;
};

struct Meter {
  std::function<double()> seconds;  // since any fixed moment
  std::function<double()> joules;   // likewise; unset if energy cannot be read
};

double steady_seconds();

// No shorter context can be timed.
inline constexpr int kLeastMeasuredContext = 64;

// How many slots measure_speed() fills. It is the same for every context of an ordinary length.
int measured_context(int context);

// Times three prompt steps and some decode steps. `cpu` is the other end of the hand-over, and may
// be `device` itself. Overwrites the first pages of both. `before_step` may throw to abandon it.
Speed measure_speed(const Graph& graph, Executor& device, Executor& cpu, HandOver& handover,
                    const Meter& meter, const std::function<void()>& before_step);

}  // namespace nybble::placement
