// openvino_driver TARGET CACHE_FOLDER ENCODING WIDTH SEED
// Compiles and runs a stack of square matrices in a process of its own, and prints what it saw.

#include <cmath>
#include <cstdio>
#include <random>

#include "backends/openvino/openvino_backend.h"
#include "base/error.h"
#include "base/machine.h"

namespace nybble {
namespace {

constexpr int kLayers = 8;
constexpr CompileOptions kOptions = {
    {.rows = 4, .picked_rows = 1, .sequences = 1, .context = kPageTokens, .pages = {1}}};

// The rows overlap in memory, so that the source costs next to nothing.
Weight matrix(int rows, int columns, Encoding encoding, std::mt19937& random) {
  const auto values = std::make_shared<std::vector<float>>(rows + columns);
  std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(columns)));
  for (float& value : *values) value = normal(random);
  const DenseMatrix source{FloatType::f32, rows, columns, std::as_bytes(std::span(*values)).data(),
                           1};
  Weight weight("test", source, {values});
  weight.set_encoding(encoding);
  return weight;
}

Graph stack(int width, Encoding encoding, unsigned seed) {
  std::mt19937 random(seed);
  GraphBuilder graph;
  ValueId x = graph.add(Embed{matrix(4, width, encoding, random)});
  for (int layer = 0; layer < kLayers; ++layer) {
    if (layer == kLayers - 1) x = graph.add(PickRows{}, {x});
    x = graph.add(Linear{matrix(width, width, encoding, random)}, {x});
  }
  return std::move(graph).finish();
}

// A prompt, and then one more token.
std::vector<float> run(Executor& executor, int width) {
  const std::vector<std::int32_t> rows = {0, 1, 2, 3};
  const std::vector<PageId> pages = {0};
  std::vector<float> logits(2 * width);
  for (const int count : {4, 1}) {
    const auto some = std::span(rows).first(count);
    const BatchSequence sequence{.rows = count, .pages = {pages}};
    executor.run({some, some, {}, {&sequence, 1}, some.last(1)},
                 std::span(logits).subspan(count == 1 ? width : 0, width));
  }
  return logits;
}

void drive(const std::vector<std::string>& words) {
  const openvino::Target target = openvino::find_target(words.at(1)).value();
  const Encoding encoding = find_encoding(words.at(3)).value();
  const int width = std::stoi(words.at(4));
  const auto pool = std::make_shared<ThreadPool>(1);
  const openvino::BackendOptions options{
      .cache_folder = words.at(2),
      .on_progress = [](int done, int total) { fmt::print("progress {} {}\n", done, total); },
      .on_warning = [](const std::string& text) { fmt::print("warning {}\n", text); }};
  const auto backend = openvino::make_openvino_backend(target, pool, options);
  const Graph graph = stack(width, encoding, std::stoi(words.at(5)));
  fmt::print("expected_cached {}\n", openvino::is_cached(target, graph, kOptions, options));
  fmt::print("planned {}\n", backend->plan(graph, kOptions).total());

  // OpenVINO's code, and the CPU's copy of the weights, are in memory before the count starts.
  const auto warm_up = openvino::make_openvino_backend(target, pool);
  if (width > 1000) run(*warm_up->compile(stack(256, encoding, 0), kOptions), 256);
  for (const Weight& weight : graph.weights()) weight.pack(*pool);
  const std::size_t before = resident_memory();

  const auto executor = backend->compile(graph, kOptions);
  const std::vector<float> logits = run(*executor, width);
  fmt::print("grown {}\n", static_cast<std::ptrdiff_t>(resident_memory() - before));
  fmt::print("from_cache {}\n", openvino::compile_report(*executor)->from_cache);
  fmt::print("logits {} {} {}\n", logits.front(), logits[width], logits.back());
}

}  // namespace
}  // namespace nybble

int main(int count, char** words) {
  try {
    nybble::drive({words, words + count});
  } catch (const nybble::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return error.kind() == nybble::ErrorKind::device ? 1 : 2;
  }
}
