#pragma once

#include <string_view>

#include "load/load_plan.h"
#include "rounding/calibration/stepper.h"

namespace nybble {

inline constexpr int kCalibrationTokens = 8192;

// Up to kCalibrationTokens tokens: windows spread over options.calibration_text or, without one,
// what the model writes from fixed seeds.
calibration::Sequences calibration_sequences(const LoadPlan& plan,
                                             const OptionalTokenizer& tokenizer,
                                             const LoadOptions& options);

}  // namespace nybble
