#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "graph/device.h"
#include "options/reporter.h"

namespace nybble::placement {

// Where compiled graphs and measurements are kept. Empty if the user has no home.
std::filesystem::path cache_folder();

// One model, and the CPU that devices are compared with.
struct Testbed {
  Graph graph;
  CompileOptions options;
  std::shared_ptr<ThreadPool> pool;  // nobody else may be using it
  std::shared_ptr<Backend> cpu;      // on that pool
};

Testbed make_testbed(const Graph& graph, const CompileOptions& options,
                     const std::shared_ptr<ThreadPool>& pool);

struct CheckedExecutor {
  std::unique_ptr<Executor> executor;
  double distance = 0;  // see agreement.h
};

// A device that has been probed, with its back end for one model.
struct OpenDevice {
  const Device* device = nullptr;
  DeviceStatus status;
  DeviceSettings settings;
  std::shared_ptr<Backend> backend;  // null if the status has a problem
  std::filesystem::path marker;      // see compile_marker.h; may be empty

  const std::string& name() const { return device->name(); }

  // Whether compiling will probably be quick, since the device's cache has the model.
  bool compiled_before(const Testbed& testbed) const {
    return device->compiled_before(testbed.graph, testbed.options, settings);
  }

  // Throws if the device fails to compile the model, or computes it wrongly.
  CheckedExecutor compile_checked(const Testbed& testbed) const;
};

// `reporter` hears of compiles, on the thread that runs them.
OpenDevice open_device(const Device& device, DeviceSettings settings, const Reporter& reporter);

}  // namespace nybble::placement
