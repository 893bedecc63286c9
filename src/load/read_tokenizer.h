#pragma once

#include <filesystem>
#include <memory>

#include "prompt/tokenizer_state.h"

namespace nybble {

// From a model's folder or GGUF file. `template_file`, unless empty, replaces its chat template.
std::shared_ptr<const Tokenizer::State> read_tokenizer(const std::filesystem::path& folder,
                                                       const std::filesystem::path& template_file);

// Throws only if the tokenizer is damaged, or is missing though `template_file` needs it.
OptionalTokenizer read_optional_tokenizer(const std::filesystem::path& folder,
                                          const std::filesystem::path& template_file);

}  // namespace nybble
