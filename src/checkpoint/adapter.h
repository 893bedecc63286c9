#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "checkpoint/config.h"
#include "checkpoint/tensor.h"

namespace nybble {

inline constexpr const char* kAdapterSettingsFile = "adapter_config.json";

// Whether a regular expression is found in a module's name.
using PatternSearch = std::function<bool(const std::string& pattern, const std::string& module)>;

// Puts a PEFT LoRA adapter among a model's tensors: its factors under the names in low_rank.h, and
// the modules that it saved whole in place of the model's. Reads none of them. Throws, naming the
// setting, for a variant of LoRA that computes something else.
void add_adapter(const std::filesystem::path& folder, const Config& model, Tensors& tensors,
                 const PatternSearch& search);

}  // namespace nybble
