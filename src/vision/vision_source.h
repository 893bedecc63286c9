#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/config.h"
#include "checkpoint/tensor.h"
#include "options/reporter.h"

namespace nybble {

// The file in which a saved model keeps its VisionSettings.
inline constexpr std::string_view kVisionFile = "nybble-vision.json";

// What describes a vision tower, wherever it came from.
struct VisionSettings {
  Config model;  // as in a vision family's config.json, with its vision_config
  Config preprocessor;
  std::filesystem::path origin;  // of the tower's weights, if that is not the model's own place

  std::string json_text() const;
};

// Whether the folder holds a model in the original LLaVA's layout, which names its tower.
bool is_original_llava(const std::filesystem::path& place);

// Where to look for a model's tower.
struct VisionSource {
  std::filesystem::path place;   // the model's folder or GGUF file; empty for a model in memory
  std::filesystem::path mmproj;  // the GGUF tower that the user named, if any
  // Downloads a Hugging Face repository and gives its folder, or an empty path if `id` is no id.
  std::function<std::filesystem::path(const std::string& id)> fetch;
};

// Empty for a text model. A tower that lies apart from the model, in a GGUF file or in a repository
// that the config names, is added to `tensors`.
std::optional<VisionSettings> gather_vision(const VisionSource& source, const Config& config,
                                            Tensors& tensors, const Reporter& reporter);

}  // namespace nybble
