#pragma once

#include "graph/device.h"

namespace nybble {

// The device `cpu`. It does whatever `auto` gives to no other, and others are checked against it.
const Device& cpu_device();

}  // namespace nybble
