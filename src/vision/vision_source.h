#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/config.h"
#include "checkpoint/tensor.h"
#include "nybble/model.h"

namespace nybble {

// In a saved model, the settings below.
inline constexpr std::string_view kVisionFile = "nybble-vision.json";

// What describes a vision tower, wherever it came from.
struct VisionSettings {
  Config model;  // as in a vision family's config.json, with its vision_config
  Config preprocessor;
  std::filesystem::path origin;  // of the tower's weights, if that is not the model's own place

  std::string json_text() const;
};

// By the settings in a model's folder.
bool is_original_llava(const std::filesystem::path& place);

// Empty for a text model. A tower that lies apart from the model, in a GGUF file or in a repository
// that the config names, is added to `tensors`. `place` is the model's folder or GGUF file, or is
// empty for a model in memory.
std::optional<VisionSettings> gather_vision(const std::filesystem::path& place,
                                            const Config& config, Tensors& tensors,
                                            const LoadOptions& options);

}  // namespace nybble
