#include "base/accelerators.h"

#include <fstream>
#include <vector>

#include "base/paths.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

// The device files of Intel's hardware of that kind, sorted.
std::vector<fs::path> intel_nodes(bool gpu, const fs::path& root, const fs::path& sysfs = "sys") {
  std::vector<fs::path> nodes;
  const fs::path devices = root / sysfs / "class" / (gpu ? "drm" : "accel");
  for (const fs::path& entry : entries_of(devices, gpu ? "renderD" : "accel")) {
    std::string vendor;
    std::ifstream(entry / "device/vendor") >> vendor;
    if (vendor != "0x8086") continue;
    nodes.push_back(root / "dev" / (gpu ? "dri" : "accel") / entry.filename());
  }
  return nodes;
}

}  // namespace

IntelDevices find_intel_devices(const fs::path& root, const fs::path& sysfs) {
  std::error_code ignored;
  return {.gpu = !intel_nodes(true, root, sysfs).empty() || fs::exists(root / "dev/dxg", ignored),
          .npu = !intel_nodes(false, root, sysfs).empty()};
}

DeviceTrouble diagnose_intel_device(bool gpu, const fs::path& root) {
  const std::vector<fs::path> nodes = intel_nodes(gpu, root);
  if (nodes.empty() && gpu) {
    return {.reason = "no Intel GPU was found",
            .remedy =
                "if this machine has one, enable it in the firmware and install the i915 or "
                "xe kernel driver and Intel's OpenCL runtime (intel-opencl-icd)"};
  }
  if (nodes.empty()) {
    return {.reason = "no Intel NPU was found",
            .remedy =
                "if this machine has one (Core Ultra), use Linux 6.8 or later, which has the "
                "intel_vpu module, and install Intel's linux-npu-driver"};
  }
  const std::string node = nodes.front().string();
  std::error_code error;
  if (!fs::exists(node, error)) {
    return {.has_hardware = true,
            .reason = node + " is missing, though the kernel knows the device",
            .remedy = "in a container, pass it in with --device " + node};
  }
  if (!std::fstream(node, std::ios::in | std::ios::out).is_open()) {
    return {.has_hardware = true,
            .reason = "this user may not open " + node,
            .remedy = "join the render group (sudo usermod -aG render $USER) and log in again"};
  }
  return {.has_hardware = true,
          .reason = node + " is there, but OpenVINO finds no driver for it",
          .remedy = gpu ? "install Intel's OpenCL runtime (intel-opencl-icd)"
                        : "install Intel's linux-npu-driver and the Level Zero loader (libze1)"};
}

}  // namespace nybble
