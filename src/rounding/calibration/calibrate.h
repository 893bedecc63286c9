#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "rounding/calibration/stepper.h"

namespace nybble::calibration {

// Runs a decoder on these sequences, and rounds each matrix to suit the inputs that it gets. The
// matrices before it are rounded by then. The codes become the matrix's source. `on_progress` gets
// the packed bytes that are done, and may throw.
void calibrate(const Graph& graph, Sequences sequences, const std::shared_ptr<ThreadPool>& pool,
               const std::function<void(std::size_t done, std::size_t total)>& on_progress);

// An estimate of the most memory that calibrate() needs besides the packed matrices.
std::size_t working_bytes(const Graph& graph, int tokens);

}  // namespace nybble::calibration
