#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/safetensors.h"

// The weights file of a saved low-bit model, as docs/reference/saved-format.md specifies it.
namespace nybble {

// Not model.safetensors, where other tools would take the bytes for floats.
inline constexpr std::string_view kSavedWeightsFile = "nybble.safetensors";
inline constexpr int kSavedFormatVersion = 2;

bool is_saved_format(const Safetensors& file);

// The file's tensors, with the matrices marked as packed.
Tensors saved_tensors(Safetensors file, const std::filesystem::path& path);

struct SavedWeights {
  std::vector<Weight> matrices;  // each is written in its encoding()
  std::map<std::string, std::vector<float>> vectors;
  bool in_use = false;  // a model is running on the matrices, so they must stay packed

  std::size_t file_bytes() const;

  // Hands the file to `sink` piece by piece, holding one packed matrix at a time.
  void write(ThreadPool& pool, const std::function<void(std::span<const std::byte>)>& sink) const;
};

}  // namespace nybble
