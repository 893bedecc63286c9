#pragma once

#include <filesystem>

#include "checkpoint/gguf/container.h"

// GGUF files on disk.
namespace nybble::gguf {

// Whether `path` is a file that has GGUF's extension or, like Ollama's nameless blobs, its magic.
bool is_gguf(const std::filesystem::path& path);

// Maps the file. Any part of a split model gives the first part's metadata and all parts' tensors.
File open(const std::filesystem::path& path);

}  // namespace nybble::gguf
