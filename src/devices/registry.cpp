#include "devices/registry.h"

#include <algorithm>

#include "backends/cpu/cpu_device.h"
#include "backends/openvino/openvino_devices.h"
#include "backends/reference/reference_device.h"
#include "nybble/placement.h"

namespace nybble {
namespace {

struct Registry {
  Registry() {
    // One line for each back end, in the order in which users see them.
    add({&cpu_device()});
    add(openvino_devices());
    add({&reference_device()});
  }

  void add(const DeviceList& more) { all.insert(all.end(), more.begin(), more.end()); }

  DeviceList all;
};

}  // namespace

DeviceList& registered_devices() { return permanent<Registry>().all; }

const Device* find_device(std::string_view name) {
  const DeviceList& all = registered_devices();
  const auto found = std::ranges::find(all, name, &Device::name);
  return found == all.end() ? nullptr : *found;
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all;
  for (const Device* device : registered_devices()) {
    const DeviceStatus status = device->probe();
    all.push_back({.name = device->name(),
                   .description = status.description,
                   .driver = status.driver,
                   .usable = status.problem.empty(),
                   .for_testing = device->capabilities().for_testing,
                   .problem = status.problem});
  }
  return all;
}

DeviceKind device_kind(std::string_view name) {
  const Device* device = find_device(name);
  if (device == &cpu_device()) return DeviceKind::cpu;
  if (device == &reference_device()) return DeviceKind::reference;
  const bool stands_in = device != nullptr && device->capabilities().for_testing;
  return stands_in ? DeviceKind::stand_in : DeviceKind::accelerator;
}

}  // namespace nybble
