#include "devices/memory_use.h"

#include <fmt/core.h>

#include "base/checked.h"

namespace nybble::placement {

void MemoryUse::add(const std::string& device, const std::optional<MemoryDomain>& own_memory,
                    const MemoryPlan& plan) {
  if (!own_memory) {
    host_ = combined(host_, plan);
    return;
  }
  const std::size_t needed = needed_[own_memory->name] += plan.total();
  if (needed <= own_memory->free_bytes) return;
  shortage_ = fmt::format(
      "the model needs {} MB of the memory of {}, but only {} MB are free there; a shorter context "
      "or a smaller low-bit type needs less",
      divide_up<std::size_t>(needed, 1'000'000), device, own_memory->free_bytes / 1'000'000);
}

}  // namespace nybble::placement
