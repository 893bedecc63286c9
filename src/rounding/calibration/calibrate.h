#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "rounding/calibration/stepper.h"

namespace nybble::calibration {

// Rounds every matrix of a decoder that is still to be rounded, by what it reads on these
// sequences, and makes the codes its source. A matrix sees the inputs that the rounded ones before
// it give. `on_progress` gets the packed bytes that are done, and may throw.
void calibrate(const Graph& graph, Sequences sequences, const std::shared_ptr<ThreadPool>& pool,
               const std::function<void(std::size_t done, std::size_t total)>& on_progress);

// About the most that calibrate() holds besides the packed matrices.
std::size_t working_bytes(const Graph& graph, int tokens);

}  // namespace nybble::calibration
