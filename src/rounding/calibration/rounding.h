#pragma once

#include "quant/weight.h"
#include "rounding/calibration/matrix.h"

namespace nybble::calibration {

// Rounds a matrix to its integer encoding one column at a time, from the last, and lets the columns
// that are left make up for each error, as GPTQ does. With H = L L^T the covariance of the
// transformed inputs, a row's error e costs |e L|^2; each code is the one that makes its own
// component of e L smallest. `factor` has L in its lower triangle.
SharedRows round_with_feedback(const Weight& weight, const SharedTransform& transform,
                               const View& factor, ThreadPool& pool);

}  // namespace nybble::calibration
