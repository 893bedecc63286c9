#pragma once

#include "checkpoint/config.h"
#include "options/reporter.h"

namespace nybble {

// Fills in the sampling and the stop tokens of the model at `info.folder`. They come from a GGUF
// file's metadata, the folder's generation_config.json or, as in transformers, from `config` if
// there is none. Stop tokens come from both. Warns of settings that Nybble does not apply.
void read_generation_settings(ModelInfo& info, const Config& config, const Reporter& reporter);

}  // namespace nybble
