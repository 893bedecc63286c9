#pragma once

#include <memory>
#include <string>

#include "backends/cpu/cpu_device.h"
#include "devices/choice.h"

namespace nybble {

struct LoadOptions;

// What the options ask of the devices, before any model is known.
struct DeviceRequest {
  static DeviceRequest on_cpu(std::shared_ptr<ThreadPool> pool) {
    return {.pool = std::move(pool)};
  }

  // A phase that is left to `auto` starts on the CPU.
  const Device* prefill = &cpu_device();
  const Device* decode = &cpu_device();
  bool automatic = false;  // both phases are left to `auto`
  DeviceList candidates;   // those that `auto` may move work to; most machines have none
  placement::Wishes wishes;
  std::string reason;                // why `auto` stays on the CPU, if it has no candidates
  std::shared_ptr<ThreadPool> pool;  // also quantizes the weights

  bool starts_on_cpu() const { return prefill == &cpu_device() && decode == &cpu_device(); }

  // Whether a named device keeps the cache in f16, or it travels between two as f16.
  bool needs_f16_cache() const;

  // Whether some device compiles its own copy of the model, and so needs the model's identity to
  // find what it compiled and measured before.
  bool needs_identity() const;

  std::string instruction_set() const;

  // Takes the candidates from `auto`, if it has any.
  void stay_on_cpu(std::string why);

  // The device of a vision tower, with a thread pool of its own. If `name` is empty or "auto", it
  // follows the prefill device. Throws as request_devices() does.
  DeviceRequest for_vision(const std::string& name, bool f32_weights) const;
};

// Throws if an option names a device that cannot be used, or asks what it cannot do, saying why.
// Loads only the runtimes of named devices. The options must have passed check_options().
DeviceRequest request_devices(const LoadOptions& options);

}  // namespace nybble
