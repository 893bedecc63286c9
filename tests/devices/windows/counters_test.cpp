#include "devices/counters.h"

#include <gmock/gmock.h>

namespace nybble::telemetry {
namespace {

TEST(Counters, MeasureNothingAndSayWhy) {
  const Counters counters("no such folder");
  EXPECT_THAT(counters.energy_problem(), ::testing::HasSubstr("Windows"));
  const Usage usage = counters.between(counters.read(), counters.read());
  EXPECT_FALSE(usage.package_joules || usage.npu_busy_us || usage.gpu_active_fraction);
}

}  // namespace
}  // namespace nybble::telemetry
