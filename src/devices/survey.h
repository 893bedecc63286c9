#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "devices/memory_use.h"
#include "devices/open_device.h"
#include "engine/placement/speed.h"

namespace nybble::placement {

// What was learnt of one model on one device.
struct Finding {
  // What is known before it has compiled anything.
  static Finding of(const OpenDevice& device);

  std::string device;
  std::string driver;
  std::optional<Speed> speed;  // unset if there is a problem
  std::string problem;
  bool lacked_memory = false;              // the problem may pass
  MemoryPlan memory;                       // on top of the CPU's
  std::optional<MemoryDomain> own_memory;  // where that lies, if not on the host
  double compile_seconds = 0;
  double distance = 0;  // see agreement.h

  // Why `memory` does not fit; empty if it does. The CPU leaves `spare_bytes` on the host.
  std::string shortage(std::size_t spare_bytes) const;
};

struct Survey {
  Speed cpu;  // all zeros if no device opened, so that nothing was timed
  std::vector<Finding> findings;
};

// The clock, and the energy of the processor packages if it can be read.
Meter machine_meter();

// Runs one measurement, as often as it takes to get an undisturbed one. Its argument is to be
// called before each step.
using Measurement = std::function<Speed(const std::function<void()>& before_step)>;
using MeasurementRunner = std::function<Speed(const Measurement&)>;

// Compiles, checks and times each device in turn, holding one at a time. A device's failure is a
// finding; only cancellation and the CPU's failure throw. `spare_bytes` are what the CPU leaves.
Survey take_survey(const Testbed& testbed, std::span<const OpenDevice> devices,
                   std::size_t spare_bytes, const Meter& meter, const MeasurementRunner& runner);

}  // namespace nybble::placement
