#include "base/process_identity.h"

#include <array>

#include "base/windows/win32.h"

namespace nybble {

std::string host_name() {
  std::array<wchar_t, 257> name{};
  auto length = static_cast<DWORD>(name.size());
  return GetComputerNameExW(ComputerNameDnsHostname, name.data(), &length)
             ? win32::narrow(name.data())
             : "";
}

std::int64_t process_id() { return GetCurrentProcessId(); }

}  // namespace nybble
