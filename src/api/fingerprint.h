#pragma once

#include <string>

#include "nybble/model.h"

namespace nybble {

// In hexadecimal. Equal for two models that compute the same cache from the same tokens, wherever
// their files lie. The first call reads every packed weight, on all the model's threads.
const std::string& model_fingerprint(Model::State& state);

}  // namespace nybble
