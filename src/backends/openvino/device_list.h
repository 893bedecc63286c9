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

// Throws if it is not available, saying that `subject` cannot be used and why.
Availability require_device(Target target, std::string_view subject);

// Where OpenVINO's own pipeline, the benchmark's baseline, runs a phase.
struct PipelineDevice {
  std::string name;  // ours, and never "auto"
  std::string id;    // OpenVINO's
};
PipelineDevice pipeline_device(std::string name);

// Turns OpenVINO's "{domain: 0 bus: 3 device: 0x0 function: 0}" into Linux's "0000:03:00.0". Empty
// for any other text.
std::string pci_address(const std::string& info);

}  // namespace nybble::openvino
