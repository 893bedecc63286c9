#include "base/accelerators.h"

#include <fmt/core.h>

#include <array>
#include <string_view>

#include "base/windows/win32.h"
// After windows.h.
#include <setupapi.h>

namespace nybble {
namespace {

// The Device Manager's "Display adapters" and "Neural processors".
constexpr GUID kDisplayClass = {
    0x4D36E968, 0xE325, 0x11CE, {0xBF, 0xC1, 0x08, 0x00, 0x2B, 0xE1, 0x03, 0x18}};
constexpr GUID kComputeAcceleratorClass = {
    0xF01A9D53, 0x3FF6, 0x48D2, {0x9F, 0x97, 0xC8, 0xA7, 0x00, 0x4B, 0xE1, 0x0C}};

bool has_intel_device(const GUID& device_class) {
  HDEVINFO devices = SetupDiGetClassDevsW(&device_class, nullptr, nullptr, DIGCF_PRESENT);
  if (devices == INVALID_HANDLE_VALUE) return false;
  bool found = false;
  SP_DEVINFO_DATA device{.cbSize = sizeof device};
  for (DWORD index = 0; !found && SetupDiEnumDeviceInfo(devices, index, &device); ++index) {
    std::array<wchar_t, 256> id{};
    SetupDiGetDeviceInstanceIdW(devices, &device, id.data(), static_cast<DWORD>(id.size() - 1),
                                nullptr);
    found = std::wstring_view(id.data()).starts_with(LR"(PCI\VEN_8086)");
  }
  SetupDiDestroyDeviceInfoList(devices);
  return found;
}

}  // namespace

IntelDevices find_intel_devices(const std::filesystem::path& /*root*/,
                                const std::filesystem::path& /*sysfs*/) {
  return {.gpu = has_intel_device(kDisplayClass),
          .npu = has_intel_device(kComputeAcceleratorClass)};
}

DeviceTrouble diagnose_intel_device(bool gpu, const std::filesystem::path& /*root*/) {
  const std::string_view kind = gpu ? "GPU" : "NPU";
  const std::string_view driver = gpu ? "Intel's graphics driver" : "Intel's NPU driver";
  if (!has_intel_device(gpu ? kDisplayClass : kComputeAcceleratorClass)) {
    return {
        .reason = fmt::format("no Intel {} was found", kind),
        .remedy = fmt::format("if this machine has one{}, enable it in the firmware and install {}",
                              gpu ? "" : " (Core Ultra)", driver)};
  }
  return {
      .has_hardware = true,
      .reason = fmt::format("Windows has an Intel {}, but OpenVINO finds no driver for it", kind),
      .remedy = fmt::format("enable it in the Device Manager and update {}", driver)};
}

}  // namespace nybble
