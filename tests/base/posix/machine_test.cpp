#include "base/machine.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sched.h>

#include <cstdlib>
#include <limits>
#include <tuple>

#include "base/accelerators.h"
#include "base/durable_file.h"

namespace nybble {
namespace {

using testing::HasSubstr;

class Machine : public testing::Test {
 protected:
  ~Machine() override { std::filesystem::remove_all(root); }

  void write(const std::string& name, const std::string& text) const {
    replace_file(root / name, text + "\n");
  }

  const std::filesystem::path root = testing::TempDir() + fmt::format("machine-{}", getpid());
};

TEST_F(Machine, NoFilesMeanNoLimits) {
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  EXPECT_EQ(available_memory(root), std::numeric_limits<std::size_t>::max());
  EXPECT_EQ(processor_name(root), "unknown processor");
}

TEST_F(Machine, TheTightestQuotaOfAnyAncestorHolds) {
  write("proc/self/cgroup", "0::/a/b");
  write("sys/fs/cgroup/a/b/cpu.max", "max 100000");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("sys/fs/cgroup/cpu.max", "800000 100000");
  write("sys/fs/cgroup/a/cpu.max", "175000 50000");
  EXPECT_EQ(cpu_quota(root), 3);
  write("sys/fs/cgroup/a/b/cpu.max", "10000 100000");
  EXPECT_EQ(cpu_quota(root), 1);
}

TEST_F(Machine, AVersion1ContainerSeesItsGroupAtTheTop) {
  write("proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/1f\n3:memory:/docker/1f\n0::/");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(cpu_quota(root), 2);

  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "900");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 300");
  EXPECT_EQ(available_memory(root), 400U);
}

TEST_F(Machine, ReclaimableCacheCountsAsAvailable) {
  write("proc/meminfo", "MemFree:   1 kB\nMemAvailable:     8 kB");
  write("proc/self/cgroup", "0::/a");
  write("sys/fs/cgroup/a/memory.max", "max");
  EXPECT_EQ(available_memory(root), 8192U);
  write("sys/fs/cgroup/a/memory.max", "5000");
  write("sys/fs/cgroup/a/memory.current", "5100");
  EXPECT_EQ(available_memory(root), 0U);
  write("sys/fs/cgroup/a/memory.stat", "shmem 900\ninactive_file 2000\nactive_file 1000");
  EXPECT_EQ(available_memory(root), 2900U);
}

TEST_F(Machine, ReadsTheProcessAndProcessor) {
  write("proc/self/status", "VmHWM:\t    20 kB\nVmRSS:\t    10 kB");
  write("proc/cpuinfo", "model\t\t: 170\nmodel name\t: Intel(R) Core(TM) Ultra 7 155H  ");
  EXPECT_EQ(resident_memory(root), 10240U);
  EXPECT_EQ(peak_resident_memory(root), 20480U);
  EXPECT_EQ(processor_name(root), "Intel(R) Core(TM) Ultra 7 155H");
}

// Two cores of two threads and three of one share an L3 cache; the last two lie outside it.
TEST_F(Machine, LeavesOutSecondThreadsAndLowPowerCores) {
  const std::string cpus = "sys/devices/system/cpu/";
  write(cpus + "online", "0-8");
  write("proc/cpuinfo", "");
  for (int cpu = 0; cpu < 9; ++cpu) {
    const std::string folder = fmt::format("{}cpu{}/", cpus, cpu);
    const int first = cpu < 4 ? cpu & ~1 : cpu;
    const std::string threads = fmt::format("{:x}", (cpu < 4 ? 3 : 1) << first);
    write(folder + "topology/core_id", std::to_string(first));
    write(folder + "topology/core_cpus", threads);
    write(folder + "topology/package_cpus", "1ff");
    for (int level = 2; level <= (cpu < 7 ? 3 : 2); ++level) {
      const std::string cache = fmt::format("{}cache/index{}/", folder, level);
      write(cache + "level", std::to_string(level));
      write(cache + "type", "Unified");
      write(cache + "size", "2048K");
      write(cache + "shared_cpu_map", level == 3 ? "7f" : threads);
    }
  }
  setenv("HWLOC_FSROOT", root.c_str(), 1);
  const int cores = count_fast_cores();
  unsetenv("HWLOC_FSROOT");
  EXPECT_EQ(cores, 5);
}

TEST_F(Machine, OnlyIntelDevicesAreCandidates) {
  EXPECT_FALSE(find_intel_devices(root).gpu);
  replace_file(root / "sys/class/drm/renderD128/device/vendor", "0x10de\n");
  replace_file(root / "sys/class/accel/accel0/device/vendor", "0x1022\n");
  EXPECT_FALSE(find_intel_devices(root).gpu);
  EXPECT_FALSE(find_intel_devices(root).npu);
  replace_file(root / "sys/class/drm/renderD129/device/vendor", "0x8086\n");
  replace_file(root / "sys/class/accel/accel1/device/vendor", "0x8086\n");
  EXPECT_TRUE(find_intel_devices(root).gpu);
  EXPECT_TRUE(find_intel_devices(root).npu);
}

TEST_F(Machine, EachCauseOfAMissingDeviceHasItsRemedy) {
  for (const auto& [gpu, entry, node, driver] :
       {std::tuple(false, "accel/accel0", "dev/accel/accel0", "linux-npu-driver"),
        {true, "drm/renderD129", "dev/dri/renderD129", "intel-opencl-icd"}}) {
    const std::filesystem::path vendor = root / "sys/class" / entry / "device/vendor";
    replace_file(vendor, "0x10de\n");
    EXPECT_THAT(diagnose_intel_device(gpu, root).reason, HasSubstr("no Intel"));
    replace_file(vendor, "0x8086\n");
    EXPECT_THAT(diagnose_intel_device(gpu, root).remedy, HasSubstr("--device"));
    std::filesystem::create_directories(root / node);  // which not even root can open for writing
    EXPECT_THAT(diagnose_intel_device(gpu, root).remedy, HasSubstr("render group"));
    std::filesystem::remove(root / node);
    replace_file(root / node, "");
    EXPECT_THAT(diagnose_intel_device(gpu, root).remedy, HasSubstr(driver));
  }
}

TEST(MachineDeathTest, ThreadsFollowTheAffinityMask) {
  const auto cores_when_pinned = [] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one) == 0 ? count_fast_cores() : 0;
  };
  EXPECT_EXIT(std::_Exit(cores_when_pinned()), testing::ExitedWithCode(1), "");
}

}  // namespace
}  // namespace nybble
