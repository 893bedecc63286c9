#pragma once

#include <span>

#include "base/thread_pool.h"
#include "rounding/calibration/input_groups.h"

// Input transforms that make rounding cheap. After the Hadamard step, rounding adds the same noise
// to each column of a block, in proportion to the block's weights. With w and x the size of a
// column's weights and of its input, the error of the product is then least when the input is
// scaled by sqrt(w / x).
namespace nybble::calibration {

// The group's transform, given the mean square of each input. Reads a sample of the group's rows.
SharedTransform measured_transform(const InputGroup& group, std::span<const float> input_squares,
                                   ThreadPool& pool);

// These give the group its transform, whose scales are worked out when it is first packed. The
// second guesses the size of the inputs from the weights.
void balance(const InputGroup& group, std::vector<float> input_squares);
void balance(const InputGroup& group);

}  // namespace nybble::calibration
