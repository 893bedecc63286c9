#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "base/thread_pool.h"
#include "graph/graph.h"
#include "options/reporter.h"
#include "tokenizer/tokenizer.h"

namespace nybble {

// The model that is calibrated, after plan_rounding().
struct CalibrationSubject {
  const Graph& graph;
  int trained_context = 0;
  const text::Tokenizer* tokenizer = nullptr;  // may be null only if no text is given
  std::shared_ptr<ThreadPool> pool;
};

// The most memory that calibrate() needs, with the packed matrices.
std::size_t calibration_bytes(const Graph& graph);

// Rounds the matrices by their activations on `text`. If that is empty, the model writes its own.
void calibrate(const CalibrationSubject& model, std::string_view text, const Reporter& reporter);

}  // namespace nybble
