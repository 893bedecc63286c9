#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "nybble/model.h"

namespace nybble {

enum class Needs : std::uint8_t { settings, weights };

// The folder or GGUF file of a model named by a path or, if there is no such path, by a Hugging
// Face id. Downloads what is needed; weights only once the settings show that Nybble can run them.
std::filesystem::path locate_model(const std::string& model, Needs needs,
                                   const LoadOptions& options);

// Downloads a repository with its weights, whatever it holds.
std::filesystem::path fetch_repository(const std::string& id, const LoadOptions& options);

}  // namespace nybble
