#include "base/machine.h"

#include <hwloc.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <limits>
#include <map>
#include <memory>
#include <string_view>
#include <thread>
#include <vector>

namespace nybble {
namespace {

namespace fs = std::filesystem;

// What follows `key` on the first line that starts with it, less any padding and colon.
std::optional<std::string> field(const fs::path& path, std::string_view key) {
  constexpr std::string_view kPadding = " \t:";
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    const std::size_t value = line.find_first_not_of(kPadding, key.size());
    if (value != std::string::npos && (key.empty() || value > key.size())) {
      return line.substr(value);
    }
  }
  return std::nullopt;
}

// Nothing for "max" and "-1", which both mean that there is no limit.
std::optional<std::size_t> leading_number(std::string_view text) {
  std::size_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) return {};
  return value;
}

std::optional<std::size_t> number(const fs::path& path, std::string_view key = "") {
  return leading_number(field(path, key).value_or(""));
}

struct Cgroup {
  fs::path folder;
  bool unified = false;  // version 2
};

// This process's groups and all their ancestors, since any of them may hold the limit. A container
// may see its own group at the top of the mount, with the folders below that absent.
std::vector<Cgroup> cgroups(const fs::path& root, const std::string& controller) {
  std::vector<Cgroup> groups;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {  // number:controller,controller:/path
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string names = line.substr(first + 1, second - first - 1);
    const bool unified = names.empty();
    if (!unified && ("," + names + ",").find("," + controller + ",") == std::string::npos) continue;
    fs::path folder = root / "sys/fs/cgroup";
    if (!unified) folder /= controller;
    groups.push_back({folder, unified});
    for (const fs::path& part : fs::path(line.substr(second + 1)).relative_path()) {
      folder /= part;
      groups.push_back({folder, unified});
    }
  }
  return groups;
}

std::optional<std::size_t> quota_in_cores(const Cgroup& group) {
  const std::string both = field(group.folder / "cpu.max", "").value_or("");  // quota period
  const auto quota =
      group.unified ? leading_number(both) : number(group.folder / "cpu.cfs_quota_us");
  const auto period = group.unified ? leading_number(both.substr(both.find(' ') + 1))
                                    : number(group.folder / "cpu.cfs_period_us");
  if (!quota || !period || *period == 0) return std::nullopt;
  return *quota / *period;
}

std::optional<std::size_t> headroom(const Cgroup& group) {
  const auto read = [&](const char* unified, const char* legacy) {
    return number(group.folder / (group.unified ? unified : legacy));
  };
  const auto statistic = [&](const std::string& key) {
    return number(group.folder / "memory.stat", group.unified ? key : "total_" + key).value_or(0);
  };
  const auto limit = read("memory.max", "memory.limit_in_bytes");
  if (!limit) return std::nullopt;
  const std::size_t used = read("memory.current", "memory.usage_in_bytes").value_or(0);
  const std::size_t reclaimable =
      statistic("active_file") + statistic("inactive_file") + statistic("slab_reclaimable");
  return *limit - std::min(*limit, used - std::min(used, reclaimable));
}

unsigned deepest_cache_level(hwloc_obj_t core) {
  unsigned level = 0;
  for (hwloc_obj_t above = core; above != nullptr; above = above->parent) {
    if (hwloc_obj_type_is_dcache(above->type)) level = std::max(level, above->attr->cache.depth);
  }
  return level;
}

}  // namespace

int count_fast_cores() {
  const int logical = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return logical;
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                          hwloc_topology_destroy);
  // Without the flag, hwloc moves the calling thread to each core in turn.
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(topology) != 0) return logical;

  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> allowed(hwloc_bitmap_alloc(),
                                                                          hwloc_bitmap_free);
  if (!allowed) return logical;
  if (hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_PROCESS) != 0) {
    hwloc_bitmap_fill(allowed.get());
  }
  std::map<unsigned, int> cores_by_cache_level;
  const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
  for (hwloc_obj_t core = hwloc_get_obj_by_depth(topology, depth, 0); core != nullptr;
       core = core->next_cousin) {
    if (hwloc_bitmap_intersects(core->cpuset, allowed.get())) {
      ++cores_by_cache_level[deepest_cache_level(core)];
    }
  }
  return cores_by_cache_level.empty() ? logical : cores_by_cache_level.rbegin()->second;
}

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> tightest;
  for (const Cgroup& group : cgroups(root, "cpu")) {
    if (const auto quota = quota_in_cores(group)) {
      const auto cores = static_cast<int>(std::clamp<std::size_t>(*quota, 1, 1 << 20));
      tightest = std::min(cores, tightest.value_or(cores));
    }
  }
  return tightest;
}

std::size_t available_memory(const fs::path& root) {
  const auto kilobytes = number(root / "proc/meminfo", "MemAvailable");
  std::size_t bytes = kilobytes ? *kilobytes * 1024 : std::numeric_limits<std::size_t>::max();
  for (const Cgroup& group : cgroups(root, "memory")) {
    bytes = std::min(bytes, headroom(group).value_or(bytes));
  }
  return bytes;
}

std::size_t resident_memory(const fs::path& root) {
  return number(root / "proc/self/status", "VmRSS").value_or(0) * 1024;
}

std::size_t peak_resident_memory(const fs::path& root) {
  return number(root / "proc/self/status", "VmHWM").value_or(0) * 1024;
}

std::string processor_name(const fs::path& root) {
  std::string name = field(root / "proc/cpuinfo", "model name").value_or("unknown processor");
  name.erase(name.find_last_not_of(' ') + 1);
  return name;
}

}  // namespace nybble
