#pragma once

#include <string>

#include "backends/openvino/openvino_backend.h"

namespace nybble::openvino {

constexpr bool has_static_shapes(Target target) {
  return target == Target::npu || target == Target::npu_emulated;
}

constexpr bool is_stand_in(Target target) {
  return target == Target::openvino_cpu || target == Target::npu_emulated;
}

struct Device : Availability {
  std::string id;                    // OpenVINO's name for it, such as GPU.1
  bool compiler_dequantizes = true;  // false for an NPU whose driver is too old for that
};

Device find_device(Target target);

// Turns OpenVINO's "{domain: 0 bus: 3 device: 0x0 function: 0}" into Linux's "0000:03:00.0". Empty
// for any other text.
std::string pci_address(const std::string& info);

}  // namespace nybble::openvino
