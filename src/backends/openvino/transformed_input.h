#pragma once

#include "backends/openvino/ir.h"

namespace nybble::openvino {

// x, of [1, rows, columns], through the input transform of `weight`, which must have one.
Ir::Value transformed_input(Ir& ir, Ir::Value x, const Weight& weight);

}  // namespace nybble::openvino
