// What the OpenVINO back end does beyond computing, which tests/conformance checks.

#include <gmock/gmock.h>

#include "backends/openvino/device_list.h"
#include "backends/reference/reference_backend.h"
#include "graph/row_error.h"
#include "nybble/error.h"
#include "support/openvino.h"
#include "support/random_graph.h"
#include "support/run_graph.h"

namespace nybble::openvino {
namespace {

using ::testing::HasSubstr;
using testing::RandomSource;

class StandIn : public ::testing::TestWithParam<Target> {
 protected:
  static constexpr int kVocabulary = RandomSource::DecoderShape().vocabulary;

  void SetUp() override { testing::require_openvino(GetParam()); }

  std::unique_ptr<Executor> compile(const Graph& graph, const BackendOptions& options = {}) {
    return make_openvino_backend(GetParam(), pool, options)->compile(graph, compile_options);
  }

  const CompileOptions compile_options = {
      {.rows = 8, .picked_rows = 8, .sequences = 1, .context = kPageTokens, .pages = {2}}};
  std::shared_ptr<ThreadPool> pool = std::make_shared<ThreadPool>(1);
  RandomSource random{5};
};

TEST_P(StandIn, SaysWhatItDid) {
  const bool npu = GetParam() == Target::npu_emulated;
  const Graph graph = random.decoder({.encoding = Encoding::sym_int4});
  std::vector<int> progress;
  std::string warnings;
  const auto executor =
      compile(graph, {.on_progress = [&](int done, int /*total*/) { progress.push_back(done); },
                      .on_warning = [&](const std::string& text) { warnings += text; }});
  EXPECT_FALSE(compile_report(*executor)->from_cache);
  EXPECT_EQ(progress, (npu ? std::vector{0, 1, 2, 3, 4} : std::vector{0, 1, 2}));
  EXPECT_EQ(warnings.find("quantized again") != std::string::npos, npu);
  EXPECT_EQ(compile_report(*make_reference_backend(pool)->compile(graph, compile_options)),
            nullptr);
}

TEST_P(StandIn, StopsWhenCancelled) {
  const auto cancel = std::make_shared<std::atomic<bool>>(false);
  const BackendOptions options{.on_progress = [&](int, int) { *cancel = true; }, .cancel = cancel};
  EXPECT_THAT([&] { compile(random.decoder({}), options); },
              ::testing::Throws<Error>(::testing::Property(&Error::kind, ErrorKind::cancelled)));
}

// Were its keys and values kept, they would be in the frames that later sequences read.
TEST_P(StandIn, ARowOfNotANumberFailsByNameAndSpoilsNoOther) {
  const Graph graph = random.decoder({});
  const auto executor = compile(graph);
  const auto tokens = random.tokens(8, kVocabulary);
  const auto logits = [&] { return testing::run_step(*executor, kVocabulary, {{tokens, 0, 8}}); };
  const std::vector<float> expected = logits();

  const std::vector<float> row(graph.token_table().columns(), NAN);
  std::vector<const float*> spliced(tokens.size());
  spliced[5] = row.data();
  const std::vector<PageId> pages = {0};
  const std::vector<BatchSequence> sequences = {{.rows = 8, .pages = {pages}}};
  const auto run = [&] { executor->run({tokens, tokens, spliced, sequences, {}}, {}); };
  EXPECT_THAT(run, ::testing::Throws<RowError>(::testing::Property(&RowError::row, 5)));
  EXPECT_THAT(run, ::testing::ThrowsMessage<Error>(AllOf(
                       HasSubstr("layer 0"), HasSubstr(std::string(target_name(GetParam()))))));
  EXPECT_TRUE(testing::all_near(logits(), expected, 1e-5F));
}

INSTANTIATE_TEST_SUITE_P(Both, StandIn,
                         ::testing::Values(Target::openvino_cpu, Target::npu_emulated));

TEST(Targets, AnAbsentOneIsAnErrorWithItsReasonAndRemedy) {
  for (const Target target : kTargets) {
    EXPECT_EQ(find_target(target_name(target)), target);
    const Availability found = probe(target);
    EXPECT_EQ(found.full_name.empty(), !found.available);
    if (found.available) continue;
    ASSERT_FALSE(found.reason.empty() || found.remedy.empty());
    EXPECT_THAT(
        [&] { make_openvino_backend(target, nullptr); },
        ::testing::ThrowsMessage<Error>(AllOf(HasSubstr(found.reason), HasSubstr(found.remedy))));
  }
}

// OpenVINO prints the bus in decimal, and the device in hexadecimal.
TEST(Targets, APciAddressIsWrittenAsLinuxDoes) {
  EXPECT_EQ(pci_address("{domain: 0 bus: 3 device: 0x0 function: 0}"), "0000:03:00.0");
  EXPECT_EQ(pci_address("{domain: 1 bus: 179 device: 0x1f function: 2}"), "0001:b3:1f.2");
  EXPECT_EQ(pci_address(""), "");
}

}  // namespace
}  // namespace nybble::openvino
