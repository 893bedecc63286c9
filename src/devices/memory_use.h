#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>

#include "graph/device.h"

namespace nybble::placement {

inline MemoryPlan combined(const MemoryPlan& a, const MemoryPlan& b) {
  return {a.weights + b.weights, a.cache + b.cache, a.scratch + b.scratch};
}

// Adds up what devices need, for the host and for each other memory domain.
class MemoryUse {
 public:
  void add(const std::string& device, const std::optional<MemoryDomain>& own_memory,
           const MemoryPlan& plan);

  const MemoryPlan& host() const { return host_; }

  // Names a device whose own memory is too small, with the sizes. Empty if there is none.
  const std::string& shortage() const { return shortage_; }

 private:
  MemoryPlan host_;
  std::map<std::string, std::size_t> needed_;  // by domain
  std::string shortage_;
};

}  // namespace nybble::placement
