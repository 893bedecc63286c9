#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/accelerators.h"

// The energy, NPU and GPU counters of Linux. Each counts for the whole machine, not for this
// process. What cannot be measured is unset, never 0.
namespace nybble::telemetry {

// One count for each GPU.
using GpuCounts = std::vector<std::optional<std::uint64_t>>;

// The raw counters at one moment.
struct Reading {
  std::chrono::steady_clock::time_point time;
  std::vector<std::optional<std::uint64_t>> energy_uj;  // as Counters::energy_domains()
  std::optional<std::uint64_t> npu_busy_us;
  std::optional<std::uint64_t> npu_memory_bytes;
  GpuCounts gpu_idle_ms;
  GpuCounts gpu_mhz;
};

// What was spent between two readings.
struct Usage {
  double seconds = 0;
  // As Counters::energy_domains(). Domains overlap ("core" is part of "package-0"): never add them.
  std::vector<std::optional<double>> joules;
  // Of all processor packages, which hold an integrated GPU and the NPU as well as the cores.
  std::optional<double> package_joules;
  std::optional<std::uint64_t> npu_busy_us;
  // The GPU that did the work, as an index of GpuCounts: the only one, or else the most active.
  std::optional<std::size_t> gpu;
  std::optional<double> gpu_active_fraction;
};

// Never throws for a counter that is absent, unreadable or garbled.
class Counters {
 public:
  // If a GPU lies at the PCI address `gpu_address`, such as 0000:03:00.0, no other GPU is read.
  explicit Counters(const std::filesystem::path& sysfs = sysfs_folder(),
                    const std::string& gpu_address = "");

  // Those that can be read, such as "package-0", "core", "dram" and "psys".
  std::vector<std::string> energy_domains() const;
  // Why package_joules will be unset and what to do about it; empty if it can be measured.
  const std::string& energy_problem() const { return energy_problem_; }

  // Opens a file for each counter. Frequent reads slow the NPU: read between phases.
  Reading read() const;
  // Cheap enough to sample during a phase; 0 while a GPU sleeps.
  GpuCounts gpu_mhz() const;

  // Right as long as no counter wraps twice, which takes tens of minutes at full power.
  Usage between(const Reading& before, const Reading& after) const;

 private:
  struct EnergyDomain {
    std::string name;
    std::filesystem::path counter;
    std::optional<std::uint64_t> range_uj;
    bool is_package = false;
  };

  struct Gpu {
    std::filesystem::path idle;
    std::filesystem::path frequency;
  };

  static std::optional<Gpu> find_gpu(const std::filesystem::path& card);

  void find_energy(const std::filesystem::path& sysfs);
  void find_npu(const std::filesystem::path& sysfs);
  void find_gpus(const std::filesystem::path& sysfs, const std::string& address);

  std::vector<EnergyDomain> energy_;
  std::string energy_problem_;
  // Empty where there is no such device.
  std::filesystem::path npu_busy_;
  std::filesystem::path npu_memory_;
  std::vector<Gpu> gpus_;
};

}  // namespace nybble::telemetry
