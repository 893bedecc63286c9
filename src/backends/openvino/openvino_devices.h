#pragma once

#include "graph/device.h"

namespace nybble {

// One for each openvino::Target. Listing them does not load OpenVINO.
DeviceList openvino_devices();

}  // namespace nybble
