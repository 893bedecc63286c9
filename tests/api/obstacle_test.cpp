// A model with an op that OpenVINO cannot take.

#include <utility>

#include "checkpoint/tiny_model.h"
#include "devices/auto_placement.h"

namespace nybble::testing {
namespace {

TEST(Obstacle, KeepsAutoOnTheCpuAndIsNamed) {
  const TemporaryFolder folder;
  LoadPlan plan = plan_load(tiny_llama().write(folder.path()),
                            {.device = "cpu", .threads = 1, .context = 2048});
  plan.device.candidates = {"gpu"};
  expect_placement(plan);
  ASSERT_FALSE(plan.device.candidates.empty());

  const Weight table = plan.network.decoder.token_table();
  GraphBuilder graph;
  const Convolve filter{.taps = 1, .weights = std::vector<float>(table.columns(), 1)};
  graph.add(PickRows{}, {graph.add(filter, {graph.add(Embed{table})})});
  plan.network.decoder = std::move(graph).finish();
  const placement::Choice choice = expect_placement(plan);
  EXPECT_TRUE(plan.device.candidates.empty());
  EXPECT_TRUE(choice.is_cpu_alone());
  EXPECT_NE(choice.reason.find("Convolve"), std::string::npos) << choice.reason;
}

}  // namespace
}  // namespace nybble::testing
