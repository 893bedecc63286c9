#include "devices/counters.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <string_view>
#include <system_error>

#include "base/paths.h"
#include "base/this_system.h"

namespace nybble::telemetry {
namespace {

namespace fs = std::filesystem;
using Count = std::optional<std::uint64_t>;

std::string read_line(const fs::path& path) {
  std::string line;
  if (path.empty()) return line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

Count read_count(const fs::path& path) {
  const std::string line = read_line(path);
  const char* end = line.data() + line.size();
  std::uint64_t count = 0;
  const auto [stop, error] = std::from_chars(line.data(), end, count);
  return error == std::errc() && stop == end ? Count(count) : std::nullopt;
}

bool is_denied(const fs::path& path) {
  errno = 0;
  const std::ifstream file(path);
  return !file && (errno == EACCES || errno == EPERM);
}

// The entries named `prefix` and then digits and colons, so "card0" but not "card0-DP-1".
std::vector<fs::path> numbered(const fs::path& folder, std::string_view prefix,
                               std::string_view digits = "0123456789:") {
  std::vector<fs::path> found = entries_of(folder, prefix);
  std::erase_if(found, [&](const fs::path& entry) {
    const std::string number = entry.filename().string().substr(prefix.size());
    return number.empty() || number.find_first_not_of(digits) != std::string::npos;
  });
  return found;
}

// For a counter that restarts from 0 on reaching `range`. With no range, a step back is a reset.
Count increase(Count before, Count after, Count range = std::nullopt) {
  if (!before || !after) return std::nullopt;
  if (*after >= *before) return *after - *before;
  if (!range || *before > *range) return std::nullopt;
  return *range - *before + *after;
}

// i915 counts idle time in 32 bits and xe in 64. A step back that no wrap explains, as after a
// reset of the driver, would be days of idleness.
std::optional<double> active_fraction(Count idle_before, Count idle_after, double seconds) {
  const Count idle_ms = increase(idle_before, idle_after, std::uint64_t{1} << 32);
  if (!idle_ms || seconds <= 0) return std::nullopt;
  const double idle_seconds = static_cast<double>(*idle_ms) / 1e3;
  if (idle_seconds >= seconds * 2 + 1) return std::nullopt;
  return std::max(0.0, 1 - idle_seconds / seconds);
}

}  // namespace

Counters::Counters(const fs::path& sysfs, const std::string& gpu_address) {
  find_energy(sysfs);
  find_npu(sysfs);
  find_gpus(sysfs, gpu_address);
}

void Counters::find_energy(const fs::path& sysfs) {
  if (kThisSystem == System::windows) {
    energy_problem_ = "on Windows, Nybble reads no energy, NPU or GPU counters";
    return;
  }
  const fs::path folder = sysfs / "class" / "powercap";
  bool denied = false;
  bool package_unread = false;
  std::string parent;  // a zone sorts just before its subzones
  for (const fs::path& zone : numbered(folder, "intel-rapl:")) {
    const std::string id = zone.filename().string();
    std::string name = read_line(zone / "name");
    if (name.empty()) name = id;
    const bool is_package = name.starts_with("package-");
    if (std::ranges::count(id, ':') == 1) {
      parent = name;
    } else if (std::ranges::count(energy_, name, &EnergyDomain::name) > 0) {
      name = fmt::format("{}/{}", parent, name);  // each socket has a "dram"
    }
    const fs::path counter = zone / "energy_uj";
    if (read_count(counter)) {
      energy_.push_back({name, counter, read_count(zone / "max_energy_range_uj"), is_package});
    } else {
      denied = denied || is_denied(counter);
      package_unread = package_unread || is_package;
    }
  }
  if (!package_unread && std::ranges::any_of(energy_, &EnergyDomain::is_package)) return;
  energy_problem_ =
      denied ? fmt::format(
                   "only root may read the energy counters; to let every user read them until "
                   "the next boot, run: sudo chmod a+r {}/intel-rapl:*/energy_uj",
                   folder.string())
             : fmt::format("{} has no RAPL energy counter for the processor", folder.string());
}

void Counters::find_npu(const fs::path& sysfs) {
  // A device is named by its PCI address, such as 0000:00:0b.0.
  const auto devices = numbered(sysfs / "bus/pci/drivers/intel_vpu", "", "0123456789abcdef:.");
  if (devices.empty()) return;
  npu_busy_ = devices.front() / "npu_busy_time_us";
  npu_memory_ = devices.front() / "npu_memory_utilization";
}

std::optional<Counters::Gpu> Counters::find_gpu(const fs::path& card) {
  const auto works = [](const Gpu& gpu) {
    return read_count(gpu.idle) || read_count(gpu.frequency);
  };
  // i915 lists the render GT first; xe's ends in "-rc", and its media GT in "-mc".
  for (const fs::path& gt : numbered(card / "gt", "gt")) {
    if (Gpu gpu{gt / "rc6_residency_ms", gt / "rps_act_freq_mhz"}; works(gpu)) return gpu;
  }
  for (const fs::path& tile : numbered(card / "device", "tile")) {
    for (const fs::path& gt : numbered(tile, "gt")) {
      Gpu gpu{gt / "gtidle/idle_residency_ms", gt / "freq0/act_freq"};
      if (read_line(gt / "gtidle/name").ends_with("-rc") && works(gpu)) return gpu;
    }
  }
  return std::nullopt;
}

void Counters::find_gpus(const fs::path& sysfs, const std::string& address) {
  std::vector<fs::path> cards = numbered(sysfs / "class" / "drm", "card");
  const auto named = std::ranges::find_if(cards, [&](const fs::path& card) {
    std::error_code ignored;
    return !address.empty() && fs::read_symlink(card / "device", ignored).filename() == address;
  });
  if (named != cards.end()) cards = {*named};
  for (const fs::path& card : cards) {
    if (std::optional<Gpu> gpu = find_gpu(card)) gpus_.push_back(std::move(*gpu));
  }
}

std::vector<std::string> Counters::energy_domains() const {
  std::vector<std::string> names;
  names.reserve(energy_.size());
  for (const EnergyDomain& domain : energy_) names.push_back(domain.name);
  return names;
}

Reading Counters::read() const {
  Reading reading;
  reading.npu_memory_bytes = read_count(npu_memory_);
  reading.npu_busy_us = read_count(npu_busy_);
  reading.gpu_mhz = gpu_mhz();
  for (const Gpu& gpu : gpus_) reading.gpu_idle_ms.push_back(read_count(gpu.idle));
  for (const EnergyDomain& domain : energy_)
    reading.energy_uj.push_back(read_count(domain.counter));
  reading.time = std::chrono::steady_clock::now();
  return reading;
}

GpuCounts Counters::gpu_mhz() const {
  GpuCounts all;
  all.reserve(gpus_.size());
  for (const Gpu& gpu : gpus_) all.push_back(read_count(gpu.frequency));
  return all;
}

Usage Counters::between(const Reading& before, const Reading& after) const {
  Usage usage;
  usage.seconds = std::chrono::duration<double>(after.time - before.time).count();

  if (energy_problem_.empty()) usage.package_joules = 0;
  for (std::size_t i = 0; i < energy_.size(); ++i) {
    const Count spent =
        increase(before.energy_uj.at(i), after.energy_uj.at(i), energy_[i].range_uj);
    std::optional<double> joules;
    if (spent) joules = static_cast<double>(*spent) / 1e6;
    usage.joules.push_back(joules);
    if (energy_[i].is_package && usage.package_joules) {
      usage.package_joules = joules ? std::optional(*usage.package_joules + *joules) : std::nullopt;
    }
  }

  usage.npu_busy_us = increase(before.npu_busy_us, after.npu_busy_us);

  if (gpus_.size() == 1) usage.gpu = 0;
  for (std::size_t i = 0; i < gpus_.size(); ++i) {
    const std::optional<double> active =
        active_fraction(before.gpu_idle_ms.at(i), after.gpu_idle_ms.at(i), usage.seconds);
    if (active <= usage.gpu_active_fraction) continue;  // an unset one is the least
    usage.gpu = i;
    usage.gpu_active_fraction = active;
  }
  return usage;
}

}  // namespace nybble::telemetry
