#pragma once

#include <string>
#include <vector>

#include "engine/engine.h"
#include "engine/sampler.h"
#include "prompt/tools/reply_planner.h"

namespace nybble {

// Throws, naming the field, if `request` cannot run on this model.
void check_request(const Request& request, const EngineSpec& spec, int context);

// Why compress_cache cannot work on this model and executor; empty if it can.
std::string compression_obstacle(const EngineSpec& spec, const placement::StagedExecutor& executor);

// The request's own, and the model's unless it ignores them.
std::vector<TokenId> stop_tokens_of(const Request& request, const EngineSpec& spec);

// Compiles a checked request's schema and tools, and throws if they cannot be used.
text::ReplyPlan plan_reply(const Request& request, const EngineSpec& spec);

// Fills in the fields that the request leaves unset. A raw prompt, or a request for the likeliest
// token, takes only what the model's files say; any other takes the defaults of a chat.
SamplingRule sampling_rule(const Request& request, const EngineSpec& spec);

// The request's settings over the model's defaults. A request that narrows the choice (top-k,
// top-p, min-p) means to sample, so on a greedy model it gets temperature 1. A default
// repetition window goes only with the default penalty.
SamplingRule resolve_sampling(const Sampling& asked, const Sampling& defaults);

}  // namespace nybble
