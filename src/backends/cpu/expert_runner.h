#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/product_runner.h"
#include "base/buffer.h"
#include "base/thread_pool.h"

namespace nybble::cpu {

// Sorts a step's rows by the experts that they chose. Each chosen expert's weights are then read
// once, and all the experts share two parallel regions of products.
class ExpertRunner {
 public:
  // One expert, with its weights packed.
  struct Bound {
    std::array<Product, 2> gate_and_up;
    Product down;
  };

  ExpertRunner(const Kernels& kernels, ThreadPool& pool, const Graph& graph, const Limits& limits);

  static std::size_t bytes(const Graph& graph, const Limits& limits);

  std::vector<Bound> bind(const Experts& op) const;
  void run(const Experts& op, std::span<Bound> experts, Rows x, Rows scores, int rows, Rows out);

 private:
  // One of the experts of one row.
  struct Choice {
    int expert = 0;
    float weight = 0;
    int place = 0;  // among the sorted rows
  };

  // The largest that any op needs.
  struct Sizes {
    Sizes(const Graph& graph, const Limits& limits);
    std::size_t floats() const { return std::size_t{1} * choices * (width + 2 * inner); }

    int experts = 0;
    int choices = 0;  // per step
    int width = 0;
    int inner = 0;
  };

  static void choose(const Experts& op, const float* scores, std::span<Choice> chosen);
  void sort(std::span<Choice> choices, int experts);

  const Kernels& kernels_;
  ThreadPool& pool_;
  const Sizes sizes_;
  ProductRunner products_;
  Buffer floats_;
  std::vector<Choice> choices_;  // [row][choice]
  std::vector<int> ends_;        // of each expert's sorted rows
  std::vector<ProductRunner::Job> jobs_;
};

}  // namespace nybble::cpu
