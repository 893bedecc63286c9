#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "engine/placement/staged_executor.h"
#include "engine/rig.h"
#include "support/hybrid_graph.h"

namespace {

std::atomic<long> engine_allocations = 0;
thread_local bool is_test_thread = false;

}  // namespace

#if !defined(__SANITIZE_ADDRESS__)
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  if (!is_test_thread) ++engine_allocations;
  void* memory = std::malloc(bytes == 0 ? 1 : bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}
#endif

namespace nybble::testing {
namespace {

void expect_no_allocation_per_token(Engine& engine, int admitted_by = 1) {
  const auto allocations_for = [&](int tokens) {
    const long before = engine_allocations;
    read_reply(engine.submit({.prompt = {1, 2, 3},
                              .max_tokens = tokens,
                              .sampling = {1, 40, 0.9F, 0.01F, 1.1F, 5},
                              .stop = {"a stop string that never comes"},
                              .logprobs = true}));
    return engine_allocations - before;
  };
  const long for_admission = allocations_for(admitted_by);
  if (for_admission == 0) GTEST_SKIP() << "the sanitizer has its own allocator";
  EXPECT_LE(allocations_for(1000), for_admission);
}

TEST(Allocation, DecodingAllocatesNothing) {
  is_test_thread = true;
  const Graph graph = RandomSource(1).decoder({.encoding = Encoding::sym_int4});
  Engine engine(compile_on_cpu(graph, engine_limits(1024, 0)), spec_with_letters(graph));
  expect_no_allocation_per_token(engine);
}

TEST(Allocation, NorDoExpertsAndSnapshots) {
  is_test_thread = true;
  RandomSource random(1);
  const Graph graph = hybrid_decoder(random, Encoding::sym_int4);
  Engine engine(compile_on_cpu(graph, engine_limits(1024, 0, graph.recurrent_bytes())),
                spec_with_letters(graph));
  expect_no_allocation_per_token(engine);
}

TEST(Allocation, NorDoGuesses) {
  is_test_thread = true;
  RandomSource random(1);
  const Graph graph = hybrid_decoder(random, Encoding::sym_int4);
  const Limits limits = engine_limits(1024, 0, graph.recurrent_bytes());
  EngineSpec spec = spec_with_letters(graph);
  spec.emitted_tokens = 2;  // so that lookups guess too
  spec.costs.draft = 0.2F;
  Engine engine(compile_on_cpu(graph, limits), spec,
                {.executor = compile_on_cpu(graph, limits), .spec = spec});
  expect_no_allocation_per_token(engine, 3);  // the draft model joins at the second token
}

TEST(Allocation, NorDoesAHandOver) {
  is_test_thread = true;
  const Graph graph = RandomSource(1).decoder({.encoding = Encoding::sym_int4});
  std::vector<placement::Stage> stages;
  for (const char* name : {"openvino-cpu", "npu-emulated"}) {
    stages.push_back({name, compile_on_cpu(graph, engine_limits(1024, 0))});
  }
  Engine engine(std::make_unique<placement::StagedExecutor>(
                    std::move(stages), placement::Route{.prefill = 0, .decode = 1},
                    placement::HandOver(graph.states, std::make_shared<ThreadPool>(2))),
                spec_with_letters(graph));
  expect_no_allocation_per_token(engine);
}

}  // namespace
}  // namespace nybble::testing
