#include "backends/openvino/device_list.h"

#include <array>
#include <sstream>

#include "backends/openvino/library.h"
#include "backends/openvino/runtime.h"
#include "base/accelerators.h"
#include "base/error.h"

namespace nybble::openvino {
namespace {

constexpr std::array<std::string_view, kTargets.size()> kNames = {"gpu", "npu", "openvino-cpu",
                                                                  "npu-emulated"};
constexpr std::string_view kIntel = "0x8086";

std::string property_or_empty(const std::string& device, const char* key) {
  try {
    return device_property(device, key);
  } catch (const Error&) {
    return "";
  }
}

// OpenVINO lists other makers' cards too, but its kernels rarely work on them.
std::string find_intel_gpu() {
  std::string found;
  for (const std::string& id : available_devices()) {
    if (!id.starts_with("GPU")) continue;
    if (property_or_empty(id, "DEVICE_ARCHITECTURE").find(kIntel) == std::string::npos) continue;
    if (property_or_empty(id, "DEVICE_TYPE") == "discrete") return id;
    if (found.empty()) found = id;
  }
  return found;
}

std::string find_id(Target target) {
  switch (target) {
    case Target::gpu:
      return find_intel_gpu();
    case Target::npu:
      for (const std::string& id : available_devices()) {
        if (id.starts_with("NPU")) return id;
      }
      return "";
    case Target::openvino_cpu:
      return "CPU";
    case Target::npu_emulated:
      device_property("NPU", "SUPPORTED_PROPERTIES");  // throws if the plug-in is missing
      return "NPU";
  }
  return "";
}

Availability describe(Target target, const std::string& id) {
  Availability device{.available = true, .id = id};
  device.full_name = device_property(is_stand_in(target) ? "CPU" : id, "FULL_DEVICE_NAME");
  device.full_name.erase(device.full_name.find_last_not_of(' ') + 1);
  if (target == Target::gpu) {
    device.driver = property_or_empty(id, "GPU_DRIVER_VERSION");
    device.pci_address = pci_address(property_or_empty(id, "DEVICE_PCI_INFO"));
  }
  if (target == Target::npu) {
    device.driver = property_or_empty(id, "NPU_DRIVER_VERSION");
    device.compiler_dequantizes =
        property_or_empty(id, "SUPPORTED_PROPERTIES").find("NPU_COMPILER_DYNAMIC_QUANTIZATION") !=
        std::string::npos;
  }
  return device;
}

}  // namespace

std::string_view target_name(Target target) { return kNames.at(static_cast<std::size_t>(target)); }

std::optional<Target> find_target(std::string_view name) {
  for (const Target target : kTargets) {
    if (target_name(target) == name) return target;
  }
  return std::nullopt;
}

std::string pci_address(const std::string& info) {
  std::istringstream words(info);
  std::string label;
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned device = 0;
  unsigned function = 0;
  words >> label >> domain >> label >> bus >> label >> std::hex >> device >> label >> function;
  return words ? fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function) : "";
}

Availability probe(Target target) {
  Availability device;
  std::string runtime;
  try {
    runtime = library().version;
    const std::string id = find_id(target);
    if (id.empty()) {
      const DeviceTrouble trouble = diagnose_intel_device(target == Target::gpu);
      device.reason = trouble.reason;
      device.remedy = trouble.remedy;
    } else {
      device = describe(target, id);
    }
  } catch (const Error& error) {
    device.reason = error.what();
    device.remedy = kHowToInstall;
    if (!is_stand_in(target)) {
      // Without the hardware, installing OpenVINO would not be enough.
      const DeviceTrouble trouble = diagnose_intel_device(target == Target::gpu);
      if (!trouble.has_hardware) device.reason += ", and " + trouble.reason;
    }
  }
  device.runtime = runtime;
  return device;
}

Availability require_device(Target target, std::string_view subject) {
  Availability device = probe(target);
  if (!device.available) {
    fail(ErrorKind::device, "{} cannot be used: {}; {}", subject, device.reason, device.remedy);
  }
  return device;
}

PipelineDevice pipeline_device(std::string name) {
  if (name == "auto") name = probe(Target::npu).available ? "npu" : "cpu";
  if (name == "cpu") return {name, "CPU"};
  const std::optional<Target> target = find_target(name);
  if (!target || is_stand_in(*target)) {
    fail(ErrorKind::invalid_argument,
         "the baseline's device is \"{}\", but must be auto, cpu, gpu or npu", name);
  }
  return {name, require_device(*target, name).id};
}

}  // namespace nybble::openvino
