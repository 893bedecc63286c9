#include "engine/placement/speed.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "base/checked.h"
#include "engine/placement/trial_sequence.h"

namespace nybble::placement {
namespace {

constexpr int kLongRows = 256;
constexpr int kShortRows = 16;
constexpr int kDecodeSteps = 16;
// Other programs only ever add time, so the fastest of a few tries is the truest.
constexpr int kTries = 2;

struct StepCost {
  double seconds = std::numeric_limits<double>::infinity();
  double joules = 0;
};

StepCost least_cost(const Meter& meter, const std::function<void()>& work) {
  StepCost least;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const double joules = meter.joules ? meter.joules() : 0;
    const double start = meter.seconds();
    work();
    const double seconds = meter.seconds() - start;
    if (seconds < least.seconds) least = {seconds, meter.joules ? meter.joules() - joules : 0};
  }
  return least;
}

}  // namespace

double Speed::prompt_seconds(int rows) const {
  return divide_up(rows, kLongRows) * step_seconds + rows * row_seconds;
}

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int measured_context(int context) { return std::min(context, 2 * kLongRows + kDecodeSteps); }

Speed measure_speed(const Graph& graph, Executor& device, Executor& cpu, HandOver& handover,
                    const Meter& meter, const std::function<void()>& before_step) {
  const int length = measured_context(device.limits().context);
  const int rows = (length - kDecodeSteps) / 2;
  TrialSequence trial(graph, 2 * rows, length);
  const auto step = [&](int first, int count) {
    before_step();
    trial.run(device, first, count);
  };

  step(0, rows);
  const StepCost short_step = least_cost(meter, [&] { step(rows, kShortRows); });
  const StepCost long_step = least_cost(meter, [&] { step(rows, rows); });
  const StepCost decode = least_cost(meter, [&] {
    for (int position = 2 * rows; position < 2 * rows + kDecodeSteps; ++position) step(position, 1);
  });

  Speed speed{
      .row_seconds = std::clamp((long_step.seconds - short_step.seconds) / (rows - kShortRows), 0.0,
                                long_step.seconds / rows),
      .decode_seconds = decode.seconds / kDecodeSteps};
  speed.step_seconds = std::max(0.0, long_step.seconds - rows * speed.row_seconds);
  // A counter that did not move says nothing.
  if (long_step.joules > 0 && decode.joules > 0) {
    speed.prompt_joules = long_step.joules / rows;
    speed.decode_joules = decode.joules / kDecodeSteps;
  }
  if (&device != &cpu) {
    const std::vector<Slice> slices = TrialSequence::slices(2 * rows);
    const StepCost out = least_cost(meter, [&] { handover.copy(device, cpu, slices); });
    const StepCost in = least_cost(meter, [&] { handover.copy(cpu, device, slices); });
    speed.handover_seconds = std::max(out.seconds, in.seconds) / (2 * rows);
  }
  before_step();
  return speed;
}

}  // namespace nybble::placement
