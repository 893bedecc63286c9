#pragma once

#include "api/load_plan.h"
#include "api/sentence_modules.h"

// The part of a LoadPlan in which an encoder differs from a model that generates.
namespace nybble {

// `auto` gives floats 8 bits, since encoders are small and lose much in 4.
std::string encoder_low_bit(const Graph& graph, const std::string& asked);

// Sets the plan's limits, memory and device. Throws for an option that an encoder cannot honour.
void place_encoder(LoadPlan& plan, const LoadOptions& options);

SentenceModules read_sentence_modules(const LoadPlan& plan);

}  // namespace nybble
