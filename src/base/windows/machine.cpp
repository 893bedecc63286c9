#include "base/machine.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/windows/win32.h"
// After windows.h.
#include <psapi.h>

// A job object stands where Linux has a cgroup, and there are no files for `root` to stand in for.
namespace nybble {
namespace {

namespace fs = std::filesystem;

// All zeros outside a job.
template <typename Information>
Information ask_job(JOBOBJECTINFOCLASS kind) {
  Information information{};
  const bool known =
      QueryInformationJobObject(nullptr, kind, &information, sizeof information, nullptr);
  return known ? information : Information{};
}

PROCESS_MEMORY_COUNTERS own_memory() {
  PROCESS_MEMORY_COUNTERS counters{};
  GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
  return counters;
}

}  // namespace

std::optional<int> cpu_quota(const fs::path& /*root*/) {
  constexpr DWORD kEnabled = 0x1;
  constexpr DWORD kHardCap = 0x4;
  constexpr DWORD kLeastAndMost = 0x10;  // the rate's high half is then the cap
  const auto control =
      ask_job<JOBOBJECT_CPU_RATE_CONTROL_INFORMATION>(JobObjectCpuRateControlInformation);
  const DWORD flags = control.ControlFlags;
  if ((flags & kEnabled) == 0 || (flags & (kHardCap | kLeastAndMost)) == 0) return std::nullopt;
  // In ten-thousandths of the whole machine.
  const DWORD rate = (flags & kLeastAndMost) != 0 ? control.CpuRate >> 16 : control.CpuRate;
  return std::max(1,
                  static_cast<int>(rate * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) / 10000));
}

std::size_t available_memory(const fs::path& /*root*/) {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  // Windows lends no more than it can back, so what is left to commit is a limit too.
  std::size_t bytes = GlobalMemoryStatusEx(&status)
                          ? std::min(status.ullAvailPhys, status.ullAvailPageFile)
                          : std::numeric_limits<std::size_t>::max();
  const auto job = ask_job<JOBOBJECT_EXTENDED_LIMIT_INFORMATION>(JobObjectExtendedLimitInformation);
  const auto keep_within = [&](DWORD flag, std::size_t limit) {
    if ((job.BasicLimitInformation.LimitFlags & flag) == 0) return;
    bytes = std::min(bytes, limit - std::min(limit, own_memory().PagefileUsage));
  };
  keep_within(JOB_OBJECT_LIMIT_PROCESS_MEMORY, job.ProcessMemoryLimit);
  keep_within(JOB_OBJECT_LIMIT_JOB_MEMORY, job.JobMemoryLimit);
  return bytes;
}

std::size_t resident_memory(const fs::path& /*root*/) { return own_memory().WorkingSetSize; }

std::size_t peak_resident_memory(const fs::path& /*root*/) {
  return own_memory().PeakWorkingSetSize;
}

std::string processor_name(const fs::path& /*root*/) {
  std::array<wchar_t, 256> text{};
  DWORD bytes = sizeof text;
  if (RegGetValueW(HKEY_LOCAL_MACHINE, LR"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)",
                   L"ProcessorNameString", RRF_RT_REG_SZ, nullptr, text.data(),
                   &bytes) != ERROR_SUCCESS) {
    return "unknown processor";
  }
  std::string name = win32::narrow(text.data());
  return name.erase(name.find_last_not_of(' ') + 1).erase(0, name.find_first_not_of(' '));
}

}  // namespace nybble
