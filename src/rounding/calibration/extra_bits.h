#pragma once

#include <span>

#include "rounding/calibration/input_groups.h"

namespace nybble::calibration {

// Raises the sym_int4 matrices in which a bit buys most to 5 or 6 bits, until they average
// `bits` more. It reads no weight, so the size of the result is known up front.
void spend_extra_bits(std::span<const InputGroup> groups, double bits);

}  // namespace nybble::calibration
