#pragma once

#include <filesystem>
#include <vector>

#include "checkpoint/config.h"
#include "options/reporter.h"

namespace nybble {

struct GenerationSettings {
  Sampling sampling;       // all set but the seed
  Sampling chat_sampling;  // likewise; for a model that has a chat template
  std::vector<TokenId> stop_tokens;
};

// From a GGUF file's metadata, the folder's generation_config.json or, as in transformers, from
// `config` if there is none or no folder. Stop tokens come from both. Warns of settings that Nybble
// does not apply.
GenerationSettings read_generation_settings(const std::filesystem::path& folder,
                                            const Config& config, const Reporter& reporter);

}  // namespace nybble
