#pragma once

#include <string>

#include "engine/engine.h"
#include "engine/sampler.h"

namespace nybble {

// Throws, naming the field, if `request` cannot run on this model.
void check_request(const Request& request, const EngineSpec& spec, int context);

// Why compress_cache cannot work on this model and executor; empty if it can.
std::string compression_obstacle(const EngineSpec& spec, const placement::StagedExecutor& executor);

// The request's settings over the model's defaults. A request that narrows the choice (top-k,
// top-p, min-p) means to sample, so on a greedy model it gets temperature 1.
SamplingRule resolve_sampling(const Sampling& asked, const Sampling& defaults);

}  // namespace nybble
