#pragma once

#include "load/load_plan.h"

// The part of a LoadPlan in which an encoder differs from a model that generates.
namespace nybble {

// Sets the plan's sentence modules, limits, memory and device. Throws for an option that an encoder
// cannot honour.
void place_encoder(LoadPlan& plan, const LoadOptions& options);

}  // namespace nybble
