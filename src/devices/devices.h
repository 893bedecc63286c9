#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/openvino/openvino_backend.h"
#include "base/thread_pool.h"
#include "devices/choice.h"
#include "nybble/model.h"

namespace nybble {

// What the options ask of the devices, before any model is known.
struct DeviceRequest {
  std::string prefill;  // "cpu" for a phase that is left to `auto`
  std::string decode;
  // The Intel devices that `auto` may move work to. Mostly none, and then there is nothing to do.
  std::vector<std::string> candidates;
  placement::Wishes wishes;
  std::string reason;  // why `auto` stays on the CPU, if it has no candidates
  std::string instruction_set;
  std::shared_ptr<ThreadPool> pool;  // also quantizes the weights

  // Whether a named device makes the cache f16, or has it travel as f16.
  bool needs_f16_cache() const;
};

// Throws if an option names a device that cannot be used, or asks what it cannot do, saying why.
// Loads OpenVINO only if one of its devices is named.
DeviceRequest request_devices(const LoadOptions& options);

// Loads OpenVINO.
DeviceInfo openvino_device_info(openvino::Target target);

// The name of the processor, and its instruction set.
std::string describe_cpu();

}  // namespace nybble
