#pragma once

#include <string>

#include "load/load_plan.h"

// How the matrices are rounded once each has its type: the transforms of `auto`, an importance
// matrix, or calibration. docs/quantization.md has the measurements behind each.
namespace nybble {

// Throws if the options contradict one another.
void check_recipe_options(const LoadOptions& options);

// After choose_encodings(). Reads no weights, and leaves every size final.
void plan_rounding(const LoadPlan& plan, const LoadOptions& options);

// Rounds the matrices by their activations, as options.calibrate asks.
void calibrate(const LoadPlan& plan, const OptionalTokenizer& tokenizer,
               const LoadOptions& options);

// Tells apart the codes that different options make from the same files.
std::string recipe_identity(const LoadOptions& options);

}  // namespace nybble
