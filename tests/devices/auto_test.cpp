#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <future>
#include <map>
#include <random>

#include "base/durable_file.h"
#include "base/text_file.h"
#include "devices/auto_placer.h"
#include "devices/compile_marker.h"
#include "devices/fake_device.h"
#include "engine/rig.h"

namespace nybble::testing {
namespace {

namespace fs = std::filesystem;
using placement::Choice;
using placement::Goal;

::testing::AssertionResult says(const auto& choice, std::string_view words) {
  if (choice.reason.find(words) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << choice.reason;
}

std::string phases(const Choice& choice) { return choice.prefill + "/" + choice.decode; }
std::string phases(const Placement& now) { return now.prefill_device + "/" + now.decode_device; }

class Auto : public ::testing::Test {
 public:
  // A model as Model::load() leaves it.
  struct Loaded {
    std::unique_ptr<Engine> engine;
    std::unique_ptr<placement::AutoPlacer> placer;
  };

  void TearDown() override { fs::remove_all(folder); }

  // `prefill` and `decode` are its speeds over the CPU's.
  FakeDevice& add(const std::string& name, double prefill, double decode) {
    FakeDevice& device = *(devices[name] = std::make_shared<FakeDevice>(name));
    device.clock = clock;
    device.row_seconds /= prefill;
    device.decode_seconds /= decode;
    return device;
  }

  Loaded load(std::chrono::milliseconds patience = std::chrono::hours(1)) {
    const CompileOptions options{engine_limits(1024, 0)};
    const auto pool = std::make_shared<ThreadPool>(1);
    std::vector<placement::Stage> stages;
    // The engine's own steps are on another clock.
    stages.push_back({"cpu", compile_on_cpu(graph, options.limits), RowCost::known});
    auto staged = std::make_unique<placement::StagedExecutor>(
        std::move(stages), placement::Route{}, placement::HandOver(graph.states, pool));

    placement::AutoSetup setup{.file = file(), .wishes = wishes, .patience = patience};
    for (const auto& [name, device] : devices) {
      device->status.driver = driver;
      device->status.problem = driver.empty() ? "no driver" : "";
      setup.devices.push_back(device.get());
    }
    setup.make_testbed = [this, options] {
      return placement::Testbed{graph, options, std::make_shared<ThreadPool>(1),
                                std::make_shared<FakeBackend>(cpu, clock)};
    };
    setup.meter.seconds = [this] { return clock->seconds.load(); };
    if (reads_energy) setup.meter.joules = [this] { return clock->joules.load(); };

    placement::StagedExecutor& executor = *staged;
    Loaded loaded{std::make_unique<Engine>(std::move(staged), engine_spec(graph))};
    loaded.placer = std::make_unique<placement::AutoPlacer>(executor, std::move(setup), Choice{});
    return loaded;
  }

  Placement decide() { return load().placer->settle(); }

  Placement decide_afresh() {
    fs::remove_all(folder);
    return decide();
  }

  Reply ask(const Loaded& loaded, int prompt_tokens) {
    return read_reply(loaded.engine->submit(
        {.prompt = RandomSource(prompt_tokens).tokens(prompt_tokens, 97), .max_tokens = 6}));
  }

  placement::SurveyFile file() const { return {folder, "a model on a machine"}; }

  Graph graph = RandomSource(3).decoder({});
  fs::path folder =
      fs::temp_directory_path() / fmt::format("nybble-auto-{}", std::random_device()());
  std::shared_ptr<FakeClock> clock = std::make_shared<FakeClock>();
  std::shared_ptr<FakeDevice> cpu = std::make_shared<FakeDevice>();
  std::map<std::string, std::shared_ptr<FakeDevice>> devices;
  placement::Wishes wishes{.spare_bytes = 10'000'000};
  std::string driver = "1.0";
  bool reads_energy = true;
};

TEST_F(Auto, AnNpuThatOnlyPrefillsFasterOnlyPrefills) {
  add("npu", 10, 0.5);
  const Loaded loaded = load();
  const Reply before = ask(loaded, 300);
  EXPECT_EQ(before.summary.prefill_device, "cpu");
  EXPECT_FALSE(loaded.placer->status().settled);

  const Placement choice = loaded.placer->settle();
  EXPECT_EQ(phases(choice), "npu/cpu");
  EXPECT_TRUE(says(choice, "npu prefills at 10.00x and decodes at 0.50x"));
  EXPECT_TRUE(says(choice, "20 ms per 1,000 tokens"));
  EXPECT_EQ(choose(file().read().value_or(placement::Survey{}), wishes).memory.total(), 1'000'000U);

  // What the CPU cached before the change goes on being used.
  std::vector<TokenId> longer = RandomSource(300).tokens(700, 97);
  const Reply after = read_reply(loaded.engine->submit({.prompt = longer, .max_tokens = 6}));
  EXPECT_EQ(after.summary.cached_tokens, 300);
  EXPECT_EQ(after.summary.prefill_device, "npu");
  EXPECT_EQ(after.summary.decode_device, "cpu");
  EXPECT_EQ(after.tokens,
            read_reply(load().engine->submit({.prompt = longer, .max_tokens = 6})).tokens);
}

TEST_F(Auto, EachPhaseGoesWhereItIsFastest) {
  add("npu", 10, 0.5);
  add("gpu", 6, 2);
  const Loaded loaded = load();
  EXPECT_EQ(phases(loaded.placer->settle()), "npu/gpu");
  const Summary summary = ask(loaded, 300).summary;
  EXPECT_EQ(summary.prefill_device + "/" + summary.decode_device, "npu/gpu");

  wishes.spare_bytes = 1'500'000;
  EXPECT_EQ(phases(decide()), "gpu/gpu") << "there is room for one more copy of the weights";
  wishes.decode_on_cpu = true;
  EXPECT_EQ(phases(decide()), "npu/cpu");
}

TEST_F(Auto, NoGainIsNoReasonToLeaveTheCpu) {
  add("npu", 0.8, 0.5);
  EXPECT_EQ(phases(decide_afresh()), "cpu/cpu");
  add("npu", 1.05, 1.05);
  EXPECT_EQ(phases(decide_afresh()), "cpu/cpu");
  add("npu", 10, 0.5).slot_seconds = 0.0095;
  EXPECT_EQ(phases(decide_afresh()), "cpu/cpu") << "the hand-over eats the gain";
}

TEST_F(Auto, ADeviceThatFailsOrComputesGarbageIsLeftOut) {
  const std::vector<std::pair<Fault, std::string>> faults = {
      {Fault::fails_to_compile, "the compiler gave up"},
      {Fault::fails_to_run, "the device was lost"},
      {Fault::garbage_in_prefill, "wrongly: for a prompt"},
      {Fault::garbage_in_decode, "wrongly: in decoding"},
      {Fault::not_finite, "are not finite"},
      {Fault::overflows, "layer 0 overflowed"},
      {Fault::ignores_handover, "wrongly: in decoding"},
      {Fault::hands_over_zeros, "wrongly: after it hands its cache over"}};
  add("gpu", 2, 0.5);
  for (const auto& [fault, words] : faults) {
    FakeDevice& npu = add("npu", 10, 10);
    npu.fault = fault;
    const Placement choice = decide_afresh();
    EXPECT_EQ(phases(choice), "gpu/cpu");
    EXPECT_TRUE(says(choice, words));
    EXPECT_TRUE(says(decide(), words));
    EXPECT_EQ(npu.compiles, 1) << "the failure is remembered";
  }
}

TEST_F(Auto, ADeviceThatDoesNotFitWaitsForMoreMemory) {
  FakeDevice& npu = add("npu", 10, 2);
  npu.bytes = 11'000'000;
  const Placement choice = decide();
  EXPECT_EQ(phases(choice), "cpu/cpu");
  EXPECT_TRUE(says(choice, "needs 11 MB, and 10 MB are free"));
  EXPECT_EQ(npu.compiles, 0);
  wishes.spare_bytes = 11'000'000;
  EXPECT_EQ(phases(decide()), "npu/npu");
}

TEST_F(Auto, TwoDevicesShareTheMemoryOfTheirDomain) {
  wishes.spare_bytes = 0;
  FakeDevice& npu = add("npu", 10, 0.5);
  npu.status.own_memory = add("gpu", 6, 2).status.own_memory = MemoryDomain{"card", 1'500'000};
  EXPECT_EQ(phases(decide()), "gpu/gpu");
  npu.status.own_memory = MemoryDomain{"another card", 1'500'000};
  EXPECT_EQ(phases(decide()), "npu/gpu");
}

TEST_F(Auto, ADeviceWithoutItsDriverIsExplained) {
  add("npu", 10, 2);
  driver = "";
  EXPECT_TRUE(says(decide(), "npu is left out (no driver)"));
  EXPECT_EQ(cpu->rows, 0);

  // What the next load says, before it has opened anything.
  const auto expected = [&] { return choose(file().read().value_or(placement::Survey{}), wishes); };
  EXPECT_TRUE(says(expected(), "npu is left out (no driver)"));
  driver = "1.0";
  EXPECT_EQ(phases(decide()), "npu/npu");
  driver = "";
  decide();
  EXPECT_EQ(phases(expected()), "cpu/cpu");
}

TEST_F(Auto, ACoarserDeviceGetsNoPhaseHoweverFastItIs) {
  add("npu", 10, 10).watts = 1;
  EXPECT_EQ(phases(decide()), "npu/npu");
  wishes.left_out = {{"npu", "it rounds more"}};
  for (const Goal goal : {Goal::speed, Goal::energy}) {
    wishes.goal = goal;
    const Placement choice = decide();
    EXPECT_EQ(phases(choice), "cpu/cpu");
    EXPECT_TRUE(says(choice, "npu is left out (it rounds more)"));
  }
  add("gpu", 2, 2);
  EXPECT_EQ(phases(decide()), "gpu/gpu");
}

TEST_F(Auto, ACompileThatKeepsCrashingIsGivenUp) {
  FakeDevice& npu = add("npu", 10, 0.5);
  const fs::path marker = file().marker("npu");
  npu.on_compile = [&] {
    EXPECT_TRUE(fs::exists(marker));
    EXPECT_FALSE(placement::keeps_crashing(marker));
  };
  replace_file(marker, "xx");
  EXPECT_EQ(phases(decide()), "npu/cpu");
  EXPECT_FALSE(fs::exists(marker));

  replace_file(marker, "xxx");
  npu.compiles = 0;
  EXPECT_TRUE(says(decide(), "crashed while compiling"));
  EXPECT_EQ(npu.compiles, 0);
}

#if !defined(_WIN32)  // where the child of a death test has a folder of its own
TEST_F(Auto, OnlyADeathLeavesAMarker) {
  const fs::path path = file().marker("npu");
  const auto end_in_a_compile = [&](bool orderly) {
    const placement::CompileMarker marker(path);
    if (orderly) std::quick_exit(0);
    std::_Exit(0);
  };
  for (int death = 0; death < 3; ++death) {
    EXPECT_FALSE(placement::keeps_crashing(path));
    EXPECT_EXIT(end_in_a_compile(false), ::testing::ExitedWithCode(0), "");
  }
  EXPECT_TRUE(placement::keeps_crashing(path));
  EXPECT_EXIT(end_in_a_compile(true), ::testing::ExitedWithCode(0), "");
  EXPECT_FALSE(fs::exists(path));
}
#endif

TEST_F(Auto, EnergyChoosesAmongThoseNoSlowerThanTheCpu) {
  add("gpu", 10, 2).watts = 30;
  add("npu", 3, 0.9).watts = 3;
  EXPECT_EQ(phases(decide()), "gpu/gpu");
  wishes.goal = Goal::energy;
  EXPECT_EQ(phases(decide()), "npu/gpu") << "the NPU decodes on less, but too slowly";

  reads_energy = false;
  const Placement blind = decide_afresh();
  EXPECT_EQ(phases(blind), "gpu/gpu");
  EXPECT_TRUE(says(blind, "energy could not be read"));
  reads_energy = true;
  EXPECT_EQ(phases(decide()), "npu/gpu");
}

TEST_F(Auto, SpeedsAreRememberedUntilTheDriverChanges) {
  add("npu", 10, 0.5);
  EXPECT_EQ(phases(decide()), "npu/cpu");
  add("npu", 10, 2);
  EXPECT_EQ(phases(decide()), "npu/cpu");
  driver = "1.1";
  EXPECT_EQ(phases(decide()), "npu/npu");
  EXPECT_FALSE(placement::SurveyFile(folder, "another model").read());
}

TEST_F(Auto, ARememberedDeviceIsCheckedAgain) {
  FakeDevice& npu = add("npu", 10, 0.5);
  decide();
  npu.fault = Fault::garbage_in_prefill;
  EXPECT_EQ(phases(decide()), "cpu/cpu");
}

TEST_F(Auto, GarbageFromTheCompileCacheIsCompiledAgain) {
  add("cached", 1, 1).fault = Fault::garbage_in_decode;
  FakeDevice& afresh = add("afresh", 1, 1);
  const placement::Testbed testbed{graph,
                                   {engine_limits(128, 0)},
                                   std::make_shared<ThreadPool>(1),
                                   std::make_shared<FakeBackend>(cpu, clock)};
  afresh.cached = devices.at("cached");
  std::string warning;
  const placement::OpenDevice npu =
      placement::open_device(afresh, {.cache_folder = folder},
                             {.on_warning = [&](std::string_view text) { warning = text; }});
  EXPECT_LT(npu.compile_checked(testbed).distance, 1e-3);
  EXPECT_EQ(warning, "afresh failed its check, so it is compiled again without the cache");
  afresh.fault = Fault::garbage_in_decode;
  EXPECT_THROW(npu.compile_checked(testbed), Error);
}

TEST_F(Auto, ADamagedRecordIsIgnored) {
  add("npu", 10, 0.5);
  decide();
  const std::string good = read_text_file(file().path());
  const auto with = [&](const std::string& before, const std::string& after) {
    return std::string(good).replace(good.find(before), before.size(), after);
  };
  for (const std::string& text :
       {std::string(), std::string("[]"), std::string("\xFF\xFE\xFD"), good.substr(0, 200),
        with("\"version\": 1", "\"version\": 2"), with("\"cpu\"", "\"gpu\""),
        with("\"decode_seconds\": ", "\"decode_seconds\": -"),
        with("\"decode_seconds\": ", "\"decode_seconds\": 0, \"x\": "),
        with("\"weight_bytes\": ", "\"weight_bytes\": 1e300, \"x\": ")}) {
    replace_file(file().path(), text);
    EXPECT_FALSE(file().read()) << text;
  }
  EXPECT_EQ(phases(decide()), "npu/cpu");
  EXPECT_TRUE(file().read());
}

TEST_F(Auto, ARecordThatCannotBeWrittenIsOnlyMentioned) {
  add("npu", 10, 0.5);
  std::ofstream(folder) << "a file in the folder's place";
  const Placement choice = decide();
  EXPECT_EQ(phases(choice), "npu/cpu");
  EXPECT_TRUE(says(choice, "could not be remembered"));
}

TEST_F(Auto, RequestsAreAnsweredDuringACompile) {
  std::promise<void> compiling;
  std::promise<void> answered;
  FakeDevice& npu = add("npu", 10, 0.5);
  npu.on_compile = [&] {
    if (npu.compiles > 1) return;
    compiling.set_value();
    answered.get_future().wait();
  };
  const Loaded loaded = load(std::chrono::milliseconds(1));
  compiling.get_future().wait();
  EXPECT_EQ(ask(loaded, 300).summary.prefill_device, "cpu");
  answered.set_value();
  EXPECT_EQ(phases(loaded.placer->settle()), "npu/cpu");
}

TEST_F(Auto, ClosingAtOnceCompilesNothing) {
  const FakeDevice& npu = add("npu", 10, 0.5);
  ask(load(), 10);
  EXPECT_EQ(npu.compiles, 0);
  EXPECT_FALSE(file().read());
}

TEST_F(Auto, AMeasurementThatARequestDisturbsIsRepeated) {
  add("npu", 0.8, 0.5);
  const Loaded loaded = load();
  // Were it kept, this load would make the CPU look slower than the NPU.
  int steps = 0;
  bool slowed = false;
  cpu->on_step = [&] {
    if (++steps == 4) {
      ask(loaded, 10);
      slowed = true;
    }
    if (slowed && (steps == 4 || steps == 5)) clock->seconds += 100;
  };
  const Placement choice = loaded.placer->settle();
  EXPECT_TRUE(slowed);
  EXPECT_TRUE(says(choice, "npu prefills at 0.80x"));
}

TEST_F(Auto, TheCpuTakesOverFromADeviceThatIsLost) {
  FakeDevice& npu = add("npu", 10, 2);
  const Loaded loaded = load();
  loaded.placer->settle();
  const Reply expected = ask(loaded, 300);
  npu.fault = Fault::fails_to_run;
  EXPECT_THROW(ask(loaded, 300), Error);
  const Reply again = ask(loaded, 300);
  EXPECT_EQ(again.tokens, expected.tokens);
  EXPECT_EQ(again.summary.decode_device, "cpu");
  EXPECT_EQ(phases(loaded.placer->status()), "cpu/cpu");
}

TEST(Choice, IsNeverSlowerThanTheCpuAndAlwaysFits) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto around = [&](double value) {
    return value * std::lognormal_distribution<double>(0, 1)(random);
  };
  const auto speed = [&] {
    return placement::Speed{around(0.1),  around(0.002), around(0.05),
                            around(1e-3), around(0.05),  around(1)};
  };
  int left_the_cpu = 0;
  for (int round = 0; round < 2000; ++round) {
    placement::Survey survey{.cpu = speed()};
    survey.cpu.handover_seconds = 0;
    std::map<std::string, placement::Speed> speeds{{"cpu", survey.cpu}};
    for (const char* name : {"gpu", "npu"}) {
      survey.findings.push_back(
          {.device = name, .speed = speeds[name] = speed(), .memory = {random() % 100}});
    }
    const Choice choice =
        choose(survey, {.goal = round % 2 == 0 ? Goal::speed : Goal::energy, .spare_bytes = 90});
    const placement::Speed& prefill = speeds.at(choice.prefill);
    const placement::Speed& decode = speeds.at(choice.decode);
    const double handover = choice.prefill == choice.decode
                                ? 0
                                : std::max(prefill.handover_seconds, decode.handover_seconds);
    ASSERT_LE(prefill.prompt_seconds(1024), survey.cpu.prompt_seconds(1024));
    ASSERT_LE(decode.decode_seconds, survey.cpu.decode_seconds);
    ASSERT_LE(prefill.prompt_seconds(1024) + 1024 * handover + 64 * decode.decode_seconds,
              survey.cpu.prompt_seconds(1024) + 64 * survey.cpu.decode_seconds);
    ASSERT_LE(choice.memory.total(), 90U);
    left_the_cpu += choice.is_cpu_alone() ? 0 : 1;
  }
  EXPECT_GT(left_the_cpu, 500);
}

}  // namespace
}  // namespace nybble::testing
