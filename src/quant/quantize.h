#pragma once

#include <cstddef>

#include "base/isa.h"
#include "quant/dense.h"
#include "quant/encoding.h"

namespace nybble {

// Packs `source`, of at most kPanelRows rows, into one panel. Returns the largest magnitude that it
// met, which is not finite if any value was not. Every instruction set gives the same bytes.
// `importance` is null, or says how much each column's squared error counts.
using PanelQuantizer = float (*)(const DenseMatrix& source, Encoding encoding,
                                 const float* importance, std::byte* panel);

PanelQuantizer panel_quantizer(Isa isa);

// The largest magnitude that `encoding` holds.
float largest_weight(Encoding encoding);

}  // namespace nybble
