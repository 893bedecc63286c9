#pragma once

#include <span>

#include "rounding/calibration/input_groups.h"

namespace nybble::calibration {

// Gives 5 or 6 bits to the sym_int4 matrices that gain most from them, until the average has risen
// by `bits` per weight. It reads no weight, so the model's size is known before loading.
void spend_extra_bits(std::span<const InputGroup> groups, double bits);

}  // namespace nybble::calibration
