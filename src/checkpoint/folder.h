#pragma once

#include <filesystem>

#include "checkpoint/config.h"
#include "checkpoint/tensor.h"

// Model folders, as Hugging Face lays them out and as Nybble saves them.
namespace nybble {

// The folder that an existing path stands for: itself, the folder of one of a model's files, or
// the current snapshot of a repository in the hub's cache. A GGUF model's file takes the place of a
// folder, here and below.
std::filesystem::path find_model_folder(const std::filesystem::path& path);

// Reads the folder's config.json. Throws if that describes weights that cannot be read.
Config read_model_config(const std::filesystem::path& folder);

// Maps every weights file and checks that each is whole. Reads no tensor.
Tensors read_model_tensors(const std::filesystem::path& folder);

struct StoredModel {
  Config config;
  Tensors tensors;
};

// Gives the tensors and `config` in the form that a family expects. A folder that another tool
// quantized then looks like the float model's, but its matrices keep their codes.
StoredModel read_model(const std::filesystem::path& folder, const Config& config);

}  // namespace nybble
