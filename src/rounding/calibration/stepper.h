#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "graph/backend.h"
#include "rounding/calibration/matrix.h"

namespace nybble::calibration {

using Sequences = std::vector<std::vector<std::int32_t>>;

// Runs a decoder on the CPU one node at a time, each for all the tokens. The caller can see every
// value and change a matrix until its node runs. Only the running node's matrices are packed.
class Stepper {
 public:
  // No sequence is empty. `graph` must outlive the stepper.
  Stepper(const Graph& graph, Sequences sequences, std::shared_ptr<ThreadPool> pool);

  // Computes the nodes before `end` that are still to do.
  void run_to(ValueId end);

  // A value that a later node reads. Like the output, it has a row for every token.
  const View& value(ValueId id) const { return values_[id]; }
  Matrix output() && { return std::move(values_.back()); }

  // Computes an op that has no state, on rows of the caller's.
  Matrix apply(Op op, int width, const std::vector<View>& inputs) const;

 private:
  Matrix evaluate(Node node, const std::vector<View>& inputs, const Sequences& sequences) const;

  const Graph& graph_;
  Sequences sequences_;
  std::unique_ptr<Backend> backend_;
  std::vector<Matrix> values_;
  std::vector<ValueId> last_readers_;
  ValueId next_ = 0;
};

}  // namespace nybble::calibration
