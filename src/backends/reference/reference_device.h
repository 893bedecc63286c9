#pragma once

#include "graph/device.h"

namespace nybble {

const Device& reference_device();

}  // namespace nybble
