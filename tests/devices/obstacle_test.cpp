// A model with an op that OpenVINO cannot take.

#include <gtest/gtest.h>

#include <utility>

#include "devices/auto_placement.h"
#include "devices/registry.h"
#include "engine/engine.h"
#include "support/random_graph.h"

namespace nybble::testing {
namespace {

TEST(Obstacle, KeepsAutoOnTheCpuAndIsNamed) {
  DeviceRequest request{.candidates = {find_device("gpu")},
                        .pool = std::make_shared<ThreadPool>(1)};
  const CompileOptions compile{engine_limits(2048, 0)};
  const Graph plain = RandomSource(1).decoder({.encoding = Encoding::sym_int4});
  expect_placement(request, {plain, Encoding::sym_int4, compile});
  ASSERT_FALSE(request.candidates.empty());

  const Weight& table = plain.token_table();
  GraphBuilder builder;
  const Convolve filter{.taps = 1, .weights = std::vector<float>(table.columns(), 1)};
  builder.add(PickRows{}, {builder.add(filter, {builder.add(Embed{table})})});
  const Graph convolving = std::move(builder).finish();
  const placement::Choice choice =
      expect_placement(request, {convolving, Encoding::sym_int4, compile});
  EXPECT_TRUE(request.candidates.empty());
  EXPECT_TRUE(choice.is_cpu_alone());
  EXPECT_NE(choice.reason.find("Convolve"), std::string::npos) << choice.reason;
}

}  // namespace
}  // namespace nybble::testing
