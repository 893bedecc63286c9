#pragma once

#include <filesystem>
#include <string>

#include "base/user_folders.h"

// What the system knows of Intel's GPUs and NPUs; no library of theirs is loaded. On Linux it comes
// from a few small files, and `root` stands for "/".
namespace nybble {

// $NYBBLE_SYSFS, or else /sys.
inline std::filesystem::path sysfs_folder() {
  return environment_path("NYBBLE_SYSFS").value_or("/sys");
}

struct IntelDevices {
  bool gpu = false;
  bool npu = false;
};

// What the kernel has a driver for. Under WSL, whose GPU shows no vendor, there may always be one.
// A relative `sysfs` lies in `root`.
IntelDevices find_intel_devices(const std::filesystem::path& root = "/",
                                const std::filesystem::path& sysfs = "sys");

struct DeviceTrouble {
  bool has_hardware = false;
  std::string reason;
  std::string remedy;
};

// Why OpenVINO might list no Intel GPU, or else NPU.
DeviceTrouble diagnose_intel_device(bool gpu, const std::filesystem::path& root = "/");

}  // namespace nybble
