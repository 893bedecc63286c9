#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "options/reporter.h"

// The first stage of a load: turns names into paths, and downloads what is not on the disk yet.
namespace nybble {

// How much of a repository is downloaded. `weights` includes a GGUF model's vision tower.
enum class Needs : std::uint8_t { settings, text_weights, weights };

// The folder or GGUF file of a model named by a path or, if there is no such path, by a Hugging
// Face id. Weights are downloaded only once the settings show that Nybble can run them.
std::filesystem::path locate_model(const std::string& model, Needs needs, const Reporter& reporter);

// The folder of an adapter named in the same way. Empty if `adapter` is.
std::filesystem::path locate_adapter(const std::filesystem::path& adapter,
                                     const Reporter& reporter);

// Downloads a repository with its weights, whatever it holds. Empty if `id` is no Hugging Face id.
std::filesystem::path fetch_repository(const std::string& id, const Reporter& reporter);

}  // namespace nybble
