#include "devices/counters.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <random>

namespace nybble::telemetry {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::uint64_t kRange = 262143328850;
constexpr const char* kNpu = "bus/pci/drivers/intel_vpu/0000:00:0b.0/";

// Root may read any file, so it acts as `nobody` meanwhile.
class Unprivileged {
 public:
  Unprivileged() : dropped_(geteuid() == 0 && seteuid(65534) == 0) {}
  Unprivileged(const Unprivileged&) = delete;
  Unprivileged& operator=(const Unprivileged&) = delete;
  ~Unprivileged() { EXPECT_TRUE(!dropped_ || seteuid(0) == 0); }

 private:
  bool dropped_;
};

class Sysfs : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  template <typename Value>
  void put(const std::string& name, const Value& value) {
    fs::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << value << '\n';
  }

  static std::string energy(const std::string& id) {
    return "class/powercap/intel-rapl" + id + "/energy_uj";
  }

  // As in the kernel, the class folder holds links.
  void add_zone(const std::string& id, const std::string& name, std::uint64_t microjoules) {
    const std::string zone = "devices/virtual/powercap/intel-rapl" + id;
    put(zone + "/name", name);
    put(zone + "/energy_uj", microjoules);
    put(zone + "/max_energy_range_uj", kRange);
    fs::create_directories(root_ / "class/powercap");
    fs::create_directory_symlink(root_ / zone, (root_ / energy(id)).parent_path());
  }

  // What `change` does to the counters, as if it took two seconds.
  template <typename Change>
  Usage during(const Change& change) {
    const Counters counters(root_);
    const Reading before = counters.read();
    change();
    Reading after = counters.read();
    after.time = before.time + std::chrono::seconds(2);
    return counters.between(before, after);
  }

  fs::path root_ = fs::temp_directory_path() / ("sysfs-" + std::to_string(std::random_device()()));
};

TEST_F(Sysfs, AMachineWithoutCountersMeasuresNothing) {
  const Usage usage = during([] {});
  EXPECT_EQ(usage.seconds, 2);
  EXPECT_TRUE(usage.joules.empty());
  EXPECT_FALSE(usage.package_joules || usage.npu_busy_us || usage.gpu_active_fraction);
  const Counters counters(root_);
  EXPECT_FALSE(counters.read().npu_memory_bytes);
  EXPECT_TRUE(counters.gpu_mhz().empty());
  EXPECT_THAT(counters.energy_problem(), HasSubstr("no RAPL"));
}

TEST_F(Sysfs, OverlappingDomainsAreNotAdded) {
  add_zone(":0", "package-0", 1000000);
  add_zone(":0:0", "core", 500000);
  add_zone(":0:1", "uncore", 7);
  add_zone(":1", "psys", 0);
  add_zone("-mmio:0", "package-0", 1000000);  // the same energy through another interface
  put("class/powercap/intel-rapl/enabled", 1);
  EXPECT_THAT(Counters(root_).energy_domains(), ElementsAre("package-0", "core", "uncore", "psys"));
  EXPECT_EQ(Counters(root_).energy_problem(), "");
  const Usage usage = during([&] {
    put(energy(":0"), 4000000);
    put(energy(":0:0"), 2000000);
    put(energy(":1"), 9000000);
  });
  EXPECT_THAT(usage.joules, ElementsAre(3.0, 1.5, 0.0, 9.0));
  EXPECT_EQ(usage.package_joules, 3.0);
}

TEST_F(Sysfs, SocketsAreAddedAndKeepTheirSubzonesApart) {
  add_zone(":0", "package-0", 0);
  add_zone(":0:0", "dram", 0);
  add_zone(":1", "package-1", 0);
  add_zone(":1:0", "dram", 0);
  EXPECT_THAT(Counters(root_).energy_domains(),
              ElementsAre("package-0", "dram", "package-1", "package-1/dram"));
  const Usage usage = during([&] {
    put(energy(":0"), 1000000);
    put(energy(":1"), 2000000);
  });
  EXPECT_EQ(usage.package_joules, 3.0);
}

TEST_F(Sysfs, EnergyIsRightWhereverItWraps) {
  add_zone(":0", "package-0", 0);
  std::mt19937_64 random(1);
  for (int round = 0; round < 50; ++round) {
    const std::uint64_t start = random() % kRange;
    const std::uint64_t spent = random() % kRange;
    put(energy(":0"), start);
    EXPECT_EQ(during([&] { put(energy(":0"), (start + spent) % kRange); }).package_joules,
              static_cast<double>(spent) / 1e6);
  }
}

TEST_F(Sysfs, AWrapOfUnknownRangeIsNotMeasured) {
  add_zone(":0", "package-0", 900);
  fs::remove(root_ / "class/powercap/intel-rapl:0/max_energy_range_uj");
  EXPECT_EQ(during([&] { put(energy(":0"), 5); }).package_joules, std::nullopt);
}

TEST_F(Sysfs, AGarbledCounterIsNotMeasured) {
  add_zone(":0", "package-0", 0);
  for (const char* text : {"", "-5", "12 J", "99999999999999999999999"}) {
    put(energy(":0"), 1);
    const Usage usage = during([&] { put(energy(":0"), text); });
    EXPECT_THAT(usage.joules, ElementsAre(std::nullopt)) << text;
    EXPECT_EQ(usage.package_joules, std::nullopt) << text;
  }
}

TEST_F(Sysfs, MissingPermissionSaysHowToGrantIt) {
  add_zone(":0", "package-0", 5);
  for (const auto& entry : fs::recursive_directory_iterator(root_)) {
    fs::permissions(entry, fs::perms::all);
  }
  fs::permissions(root_, fs::perms::all);
  fs::permissions(root_ / energy(":0"), fs::perms::none);
  const Unprivileged user;
  if (geteuid() == 0) GTEST_SKIP() << "this process cannot stop being root";
  EXPECT_THAT(Counters(root_).energy_problem(),
              HasSubstr("sudo chmod a+r " + (root_ / energy(":*")).string()));
  EXPECT_TRUE(Counters(root_).energy_domains().empty());
  EXPECT_EQ(during([] {}).package_joules, std::nullopt);
}

TEST_F(Sysfs, NpuBusyTimeAndMemory) {
  const std::string npu = kNpu;
  put("bus/pci/drivers/intel_vpu/bind", "");
  put("bus/pci/drivers/intel_vpu/module/refcnt", 1);
  put(npu + "npu_busy_time_us", 1000);
  EXPECT_EQ(Counters(root_).read().npu_memory_bytes, std::nullopt);  // an older driver
  put(npu + "npu_memory_utilization", 5000000000);
  EXPECT_EQ(Counters(root_).read().npu_memory_bytes, 5000000000U);
  EXPECT_EQ(during([] {}).npu_busy_us, 0U);
  EXPECT_EQ(during([&] { put(npu + "npu_busy_time_us", 40835); }).npu_busy_us, 39835U);
  EXPECT_EQ(during([&] { put(npu + "npu_busy_time_us", 3); }).npu_busy_us, std::nullopt);
}

TEST_F(Sysfs, I915IdleTimeWrapsAt32Bits) {
  const std::string idle = "class/drm/card1/gt/gt0/rc6_residency_ms";
  put("class/drm/card0/device/vendor", "0x10de");
  put("class/drm/card1-DP-1/status", "connected");
  put("class/drm/card1/gt/gt1/rps_act_freq_mhz", 100);
  put("class/drm/card1/gt/gt0/rps_act_freq_mhz", 1950);
  put(idle, 4294967296 - 200);
  EXPECT_THAT(Counters(root_).gpu_mhz(), ElementsAre(1950U));
  EXPECT_EQ(during([&] { put(idle, 300); }).gpu_active_fraction, 0.75);
  EXPECT_EQ(during([&] { put(idle, 2301); }).gpu_active_fraction, 0.0);  // rounded past the time
  EXPECT_EQ(during([&] { put(idle, 0); }).gpu_active_fraction, std::nullopt);  // a reset
}

TEST_F(Sysfs, XeUsesTheRenderGt) {
  const std::string tile = "class/drm/card0/device/tile0/";
  put(tile + "gt0/gtidle/name", "gt0-mc");
  put(tile + "gt0/gtidle/idle_residency_ms", 0);
  put(tile + "gt0/freq0/act_freq", 400);
  put(tile + "gt1/gtidle/name", "gt1-rc");
  put(tile + "gt1/gtidle/idle_residency_ms", 6000000000);
  put(tile + "gt1/freq0/act_freq", 2050);
  EXPECT_THAT(Counters(root_).read().gpu_mhz, ElementsAre(2050U));
  const Usage usage = during([&] { put(tile + "gt1/gtidle/idle_residency_ms", 6000001500); });
  EXPECT_EQ(usage.gpu_active_fraction, 0.25);
}

TEST_F(Sysfs, OfTwoGpusTheAddressedOrElseTheMoreActiveOneCounts) {
  const auto gt = [](int card) { return "class/drm/card" + std::to_string(card) + "/gt/gt0/"; };
  for (const auto& [card, address] : {std::pair(0, "0000:00:02.0"), {1, "0000:03:00.0"}}) {
    put(gt(card) + "rc6_residency_ms", 0);
    put(gt(card) + "rps_act_freq_mhz", 100 + card);
    fs::create_directory_symlink(fs::path("../../..") / address, root_ / gt(card) / "../../device");
  }
  for (const int active : {0, 1}) {
    for (const int card : {0, 1}) put(gt(card) + "rc6_residency_ms", 0);
    const Usage usage = during([&] {
      put(gt(active) + "rc6_residency_ms", 500);
      put(gt(1 - active) + "rc6_residency_ms", 1900);
    });
    EXPECT_EQ(usage.gpu, static_cast<std::size_t>(active));
    EXPECT_EQ(usage.gpu_active_fraction, 0.75);
  }
  EXPECT_THAT(Counters(root_, "0000:00:02.0").gpu_mhz(), ElementsAre(100U));
  EXPECT_THAT(Counters(root_, "0000:03:00.0").gpu_mhz(), ElementsAre(101U));
  EXPECT_THAT(Counters(root_, "0000:04:00.0").gpu_mhz(), ElementsAre(100U, 101U));
}

}  // namespace
}  // namespace nybble::telemetry
