#pragma once

#include <filesystem>

#include "checkpoint/gguf/container.h"

// GGUF files on disk.
namespace nybble::gguf {

// Whether `path` is a file that has GGUF's extension or, like Ollama's nameless blobs, its magic.
bool is_gguf(const std::filesystem::path& path);

// Maps the file. Any part of a split model gives the first part's metadata and all parts' tensors.
File open(const std::filesystem::path& path);

// Maps only the first part, which has all the metadata.
File open_metadata(const std::filesystem::path& path);

// The GGUF file of the model that a folder holds; empty if it holds none. Throws if it holds
// several.
std::filesystem::path find_in_folder(const std::filesystem::path& folder);

}  // namespace nybble::gguf
