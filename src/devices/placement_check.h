#pragma once

#include "devices/auto_placement.h"

// The two halves of check_placement(). Between them, the caller plans the model for the CPU.
namespace nybble {

// Those that `auto` may take, or else the named ones but for the CPU.
DeviceList devices_to_check(const DeviceRequest& asked);

// If `planned` is automatic, this also chooses, and records the measurements for later loads.
PlacementCheck check_devices(const DeviceList& devices, const DeviceRequest& planned,
                             const ModelToPlace& model, bool context_given,
                             const Reporter& reporter);

}  // namespace nybble
