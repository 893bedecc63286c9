#pragma once

#include <string_view>

#include "graph/device.h"

namespace nybble {

// Every device that can be named, whether this machine has it or not. Only a test may change the
// list, and only while no model is loading.
DeviceList& registered_devices();

// Null if no device has that name. Loads no runtime.
const Device* find_device(std::string_view name);

}  // namespace nybble
