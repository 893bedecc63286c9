#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/backend.h"

namespace nybble::placement {

// Fixed pseudo-random tokens in an executor's first pages, to check or time it with no engine.
class TrialSequence {
 public:
  TrialSequence(const Graph& graph, int prompt_length, int length);

  // Computes tokens [first, first + rows), and gives the logits of the last `picked` of them, which
  // are valid until the next call.
  std::span<const float> run(Executor& executor, int first, int rows, int picked = 1);

  // Where the first `slots` tokens lie in the cache.
  static std::vector<Slice> slices(int slots);

 private:
  int prompt_length_;
  int logits_width_;
  std::vector<std::int32_t> tokens_;
  std::vector<std::int32_t> counting_;  // 0, 1, 2 and so on: positions, pages and picked rows
  std::vector<float> logits_;
};

}  // namespace nybble::placement
