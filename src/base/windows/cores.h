#pragma once

#include <cstddef>
#include <span>

#include "base/windows/win32.h"

namespace nybble::win32 {

// count_fast_cores() from the records of GetLogicalProcessorInformationEx; 0 if none is allowed.
int count_fast_cores(std::span<const std::byte> records, std::span<const GROUP_AFFINITY> allowed);

}  // namespace nybble::win32
