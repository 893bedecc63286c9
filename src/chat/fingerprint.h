#pragma once

#include <stop_token>
#include <string>

#include "nybble/model.h"

namespace nybble {

// In hexadecimal. Equal for two models that compute the same cache from the same tokens, wherever
// their files lie. The first call reads every packed weight, on all the model's threads,
// and throws as cancelled if `stop` is asked for meanwhile.
std::string model_fingerprint(Model::State& state, const std::stop_token& stop);

}  // namespace nybble
