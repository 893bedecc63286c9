// handover_bench [DEVICE...]
// Times the hand-over of 4,080 tokens of Llama 3.2 1B's cache between the CPU and each device,
// beside a memcpy of as many bytes. Only the cache has that model's shape: its weights play no
// part.

#include "engine/placement/handover.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <exception>
#include <functional>
#include <string>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "backends/openvino/openvino_backend.h"
#include "base/error.h"
#include "base/machine.h"
#include "engine/engine.h"
#include "engine/placement/speed.h"
#include "engine/placement/trial_sequence.h"
#include "support/random_graph.h"

namespace nybble {
namespace {

constexpr int kTokens = 4080;
constexpr int kLayers = 16;
constexpr int kHeads = 8;
constexpr int kHeadSize = 64;
constexpr std::size_t kBytes = std::size_t{kTokens} * kLayers * kHeads * kHeadSize * 2 * 2;
constexpr int kRuns = 9;

Graph graph_with_that_cache() {
  constexpr int kWidth = 32;
  testing::RandomSource random(1);
  GraphBuilder graph;
  const auto project = [&](ValueId x, int outputs) {
    return graph.add(Linear{random.table(outputs, graph.width(x), Encoding::fp16)}, {x});
  };
  ValueId x = graph.add(Embed{random.table(kWidth, kWidth, Encoding::fp16)});
  for (int layer = 0; layer < kLayers; ++layer) {
    const ValueId q = project(x, kHeads * kHeadSize);
    const ValueId k = project(x, kHeads * kHeadSize);
    const ValueId v = project(x, kHeads * kHeadSize);
    x = project(graph.add(Attention{kHeads, kHeads, kHeadSize}, {q, k, v}), kWidth);
  }
  project(graph.add(PickRows{}, {x}), kWidth);
  return std::move(graph).finish();
}

struct Times {
  double first = 0;  // which also makes the target's pages resident
  double median = 0;
};

Times time_runs(const std::function<void()>& work) {
  std::vector<double> seconds;
  for (int run = 0; run <= kRuns; ++run) {
    const double start = placement::steady_seconds();
    work();
    seconds.push_back(placement::steady_seconds() - start);
  }
  std::sort(seconds.begin() + 1, seconds.end());
  return {seconds.front(), seconds[1 + kRuns / 2]};
}

std::unique_ptr<Executor> compile(const std::string& device, const Graph& graph) {
  const auto pool = std::make_shared<ThreadPool>(1);
  const CompileOptions options{engine_limits(kTokens, 0)};
  if (device == "cpu") return make_cpu_backend(pool, preferred_isa())->compile(graph, options);
  const std::optional<openvino::Target> target = openvino::find_target(device);
  if (!target) fail(ErrorKind::invalid_argument, "{} is not a device", device);
  return openvino::make_openvino_backend(*target, pool)->compile(graph, options);
}

void fill(Executor& executor, const std::vector<Slice>& slices) {
  const std::vector<std::uint16_t> ones(std::size_t{kPageTokens} * kHeads * kHeadSize, 0x3C00);
  for (int state = 0; state < kLayers; ++state) {
    for (const Slice& slice : slices) {
      const auto rows = std::span(ones).first(ones.size() / kPageTokens * slice.count);
      executor.write_state(state, slice, {rows, rows});
    }
  }
}

void measure(const std::vector<std::string>& devices) {
  const Buffer source(kBytes);
  const Buffer target(kBytes);
  std::memset(source.data(), 1, kBytes);
  const Times copy = time_runs([&] { std::memcpy(target.data(), source.data(), kBytes); });
  const auto show = [&](const std::string& what, int threads, const Times& times) {
    fmt::print("{:<24}{:>8}{:>12.1f}{:>9.2f}{:>16.1f}\n", what, threads, 1e3 * times.median,
               times.median / copy.median, 1e3 * times.first);
  };
  fmt::print("{} MB on {}\n{:<24}{:>8}{:>12}{:>9}{:>16}\n", kBytes / 1'000'000, processor_name(),
             "", "threads", "median ms", "memcpys", "first time ms");
  show("memcpy", 1, copy);

  const Graph graph = graph_with_that_cache();
  const std::vector<Slice> slices = placement::TrialSequence::slices(kTokens);
  for (const std::string& device : devices) {
    const std::unique_ptr<Executor> cpu = compile("cpu", graph);
    const std::unique_ptr<Executor> other = compile(device, graph);
    fill(*other, slices);
    for (const int threads : {default_threads(), 1}) {
      placement::HandOver handover(graph.states, std::make_shared<ThreadPool>(threads));
      show(device + " to cpu", threads, time_runs([&] { handover.copy(*other, *cpu, slices); }));
      show("cpu to " + device, threads, time_runs([&] { handover.copy(*cpu, *other, slices); }));
    }
  }
}

}  // namespace
}  // namespace nybble

int main(int count, char** words) try {
  nybble::measure(count > 1 ? std::vector<std::string>(words + 1, words + count)
                            : std::vector<std::string>{"cpu"});
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  std::fputs("\n", stderr);
  return 1;
}
