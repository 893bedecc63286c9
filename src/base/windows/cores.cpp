#include "base/windows/cores.h"

#include <algorithm>
#include <array>
#include <map>
#include <thread>
#include <vector>

#include "base/machine.h"

namespace nybble {
namespace {

bool intersects(const GROUP_AFFINITY& one, const GROUP_AFFINITY& other) {
  return one.Group == other.Group && (one.Mask & other.Mask) != 0;
}

// A group has up to 64 logical processors. Windows 10 keeps a process within one; Windows 11
// spreads it over all, unless it has been given an affinity.
std::vector<GROUP_AFFINITY> allowed_processors() {
  std::array<USHORT, 64> groups{};
  auto count = static_cast<USHORT>(groups.size());
  if (!GetProcessGroupAffinity(GetCurrentProcess(), &count, groups.data())) count = 1;
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  const bool masked = count == 1 && GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  std::vector<GROUP_AFFINITY> allowed;
  for (const USHORT group : std::span(groups).first(count)) {
    allowed.push_back({.Mask = masked ? own : ~KAFFINITY{0}, .Group = group});
  }
  return allowed;
}

}  // namespace

int win32::count_fast_cores(std::span<const std::byte> records,
                            std::span<const GROUP_AFFINITY> allowed) {
  std::vector<GROUP_AFFINITY> cores;
  std::vector<CACHE_RELATIONSHIP> caches;
  while (!records.empty()) {
    const auto& record =
        *reinterpret_cast<const SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX*>(records.data());
    if (record.Relationship == RelationProcessorCore) {
      cores.push_back(record.Processor.GroupMask[0]);
    } else if (record.Relationship == RelationCache && record.Cache.Type != CacheInstruction) {
      caches.push_back(record.Cache);
    }
    records = records.subspan(record.Size);
  }
  // The same rule as on Linux: efficient cores count if they share the last-level cache.
  std::map<BYTE, int> cores_by_cache_level;
  for (const GROUP_AFFINITY& core : cores) {
    if (std::ranges::none_of(allowed, [&](const auto& set) { return intersects(set, core); })) {
      continue;
    }
    BYTE level = 0;
    for (const CACHE_RELATIONSHIP& cache : caches) {
      if (intersects(cache.GroupMask, core)) level = std::max(level, cache.Level);
    }
    ++cores_by_cache_level[level];
  }
  return cores_by_cache_level.empty() ? 0 : cores_by_cache_level.rbegin()->second;
}

int count_fast_cores() {
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(RelationAll, nullptr, &bytes);
  std::vector<std::byte> records(bytes);
  auto* const first = reinterpret_cast<SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX*>(records.data());
  records.resize(GetLogicalProcessorInformationEx(RelationAll, first, &bytes) ? bytes : 0);
  const int cores = win32::count_fast_cores(records, allowed_processors());
  return cores > 0 ? cores : std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace nybble
