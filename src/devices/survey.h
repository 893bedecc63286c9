#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/placement/speed.h"
#include "graph/backend.h"

namespace nybble::placement {

inline MemoryPlan combined(const MemoryPlan& a, const MemoryPlan& b) {
  return {a.weights + b.weights, a.cache + b.cache, a.scratch + b.scratch};
}

// A device other than the CPU.
struct Accelerator {
  std::string name;
  std::string driver;                // tells one driver, and runtime, from the next
  std::string problem;               // why there is no back end
  std::shared_ptr<Backend> backend;  // null if the device cannot be used
  // Unset ones count as false.
  std::function<bool(const Graph&, const CompileOptions&)> compiled_before;
  std::function<bool(const Executor&)> requantized;
  // A back end that takes nothing from the compile cache, for a second try after wrong logits.
  std::function<std::unique_ptr<Backend>()> without_cache;
  std::filesystem::path marker;  // see compile_marker.h; may be empty
};

// What was learnt of one model on one device.
struct Finding {
  std::string device;
  std::string driver;
  std::optional<Speed> speed;  // unset if there is a problem
  std::string problem;
  bool lacked_memory = false;  // the problem may pass
  MemoryPlan memory;           // on top of the CPU's
  double compile_seconds = 0;
  double distance = 0;  // see agreement.h
};

struct Survey {
  Speed cpu;  // all zeros if no device opened, so that nothing was timed
  std::vector<Finding> findings;
};

// One model, and the CPU that devices are held against.
struct Testbed {
  Graph graph;
  CompileOptions options;
  std::shared_ptr<ThreadPool> pool;  // nobody else may be using it
  std::shared_ptr<Backend> cpu;      // on that pool
};

struct CheckedExecutor {
  std::unique_ptr<Executor> executor;
  double distance = 0;
};

// Throws if the device fails to compile the model, or computes it wrongly.
CheckedExecutor compile_checked(const Testbed& testbed, const Accelerator& device);

// Runs one measurement, as often as it takes to get an undisturbed one. Its argument is to be
// called before each step.
using Measurement = std::function<Speed(const std::function<void()>& before_step)>;
using MeasurementRunner = std::function<Speed(const Measurement&)>;

// Compiles, checks and times each device in turn, holding one at a time. A device's failure is a
// finding; only cancellation and the CPU's failure throw. `spare_bytes` are what the CPU leaves.
Survey take_survey(const Testbed& testbed, std::span<const Accelerator> devices,
                   std::size_t spare_bytes, const Meter& meter, const MeasurementRunner& runner);

// Why a device that needs so many bytes is left out.
std::string describe_shortage(std::size_t needed, std::size_t spare);

}  // namespace nybble::placement
