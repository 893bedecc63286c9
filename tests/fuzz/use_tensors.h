#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/tensor.h"
#include "nybble/error.h"

namespace nybble::fuzz {

inline void use_matrix(const Weight& matrix) {
  static ThreadPool pool(1);
  std::vector<float> values(matrix.columns());
  for (int row = 0; row < matrix.rows(); ++row) matrix.read_source_row(row, values);
  matrix.pack(pool);
}

inline void use_tensor(Checkpoint& checkpoint, const std::string& name, const Tensor& tensor) {
  constexpr std::size_t kMostElements = 1 << 16;  // a family would ask only for what it expects
  if (tensor.with_shape) {                        // IPEX-LLM records no shapes
    use_matrix(checkpoint.matrix(name, 2, 64));
    return;
  }
  const std::size_t count = element_count(tensor.shape, name);
  if (count == 0 || count > kMostElements) return;
  const std::vector<int> shape(tensor.shape.begin(), tensor.shape.end());
  if (shape.size() < 2) {
    checkpoint.floats(name, shape);
    return;
  }
  const Weight matrix = checkpoint.flattened_matrix(name, shape);
  use_matrix(matrix);
  if (const auto change = checkpoint.low_rank(matrix)) use_matrix(change->up);
}

// Asks for every tensor as a family would, and decodes it. Throws the last refusal, so that one bad
// tensor does not hide the others.
inline void use_tensors(const Config& config, const Tensors& tensors) {
  Checkpoint checkpoint(config, tensors, "the input");
  std::optional<Error> refusal;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.optional) continue;
    try {
      use_tensor(checkpoint, name, tensor);
    } catch (const Error& error) {
      refusal = error;
    }
  }
  if (refusal) throw Error(refusal->kind(), refusal->what());
}

}  // namespace nybble::fuzz
