#include "vision/vision_source.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/paths.h"
#include "checkpoint/folder.h"
#include "checkpoint/gguf/files.h"
#include "checkpoint/gguf/projector.h"
#include "models/registry.h"
#include "vision/projector_search.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

// transformers 5 nests it in the processor's file, which then wins.
Config read_preprocessor(const fs::path& folder, const Reporter& reporter) {
  if (const fs::path file = folder / "processor_config.json"; is_present(file)) {
    Config nested = Config::read(file).section("image_processor");
    if (!nested.empty()) return nested;
  }
  const fs::path file = folder / "preprocessor_config.json";
  if (is_present(file)) return Config::read(file);
  reporter.warn(fmt::format(
      "{} is missing, so images are prepared with the family's usual settings", file.string()));
  return Config::parse("{}", file.string());
}

// The original LLaVA names its CLIP model, by a path or a hub id.
VisionSettings add_named_tower(const VisionSource& source, const Config& config, Tensors& tensors,
                               const Reporter& reporter) {
  const std::string name = config.required("mm_vision_tower", config.text("mm_vision_tower"));
  fs::path place = source.place / name;
  if (!is_present(place)) place = name;
  if (!is_present(place)) place = source.fetch(name);
  if (place.empty()) {
    config.reject("mm_vision_tower",
                  fmt::format("is \"{}\", which is neither a folder nor a Hugging Face id", name),
                  ErrorKind::not_found);
  }
  const Config clip = read_model_config(place);
  nlohmann::json settings = config.object();
  settings["vision_config"] =
      (clip.has("vision_config") ? clip.section("vision_config") : clip).object();

  // A model that trained its tower holds those weights itself.
  const std::string prefix = "model.vision_tower.vision_tower.";
  const auto own = tensors.lower_bound(prefix);
  if (own == tensors.end() || !own->first.starts_with(prefix)) {
    for (auto& [tensor_name, tensor] : read_model_tensors(place)) {
      const bool text_half = tensor_name.starts_with("text_") || tensor_name == "logit_scale" ||
                             tensor_name.starts_with("visual_projection.");
      if (!text_half) tensors.emplace(prefix + tensor_name, std::move(tensor));
    }
  }
  return {.model = Config::of(std::move(settings),
                              fmt::format("{} with {}", config.source(), clip.source())),
          .preprocessor = read_preprocessor(place, reporter),
          .origin = place};
}

VisionSettings add_projector(const fs::path& file, const Config& config, Tensors& tensors) {
  gguf::Projector projector = gguf::read_projector(gguf::open(file));
  if (const std::optional<int> width = config.integer("hidden_size"); width != projector.width) {
    fail(ErrorKind::invalid_argument,
         "{} makes rows of {} values, but the model's have {}; it belongs to another model",
         file.string(), projector.width, width.value_or(0));
  }
  tensors.merge(projector.tensors);
  return {.model = projector.settings, .preprocessor = projector.preprocessor, .origin = file};
}

}  // namespace

std::string VisionSettings::json_text() const {
  const nlohmann::json both = {{"model", model.object()}, {"preprocessor", preprocessor.object()}};
  return both.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

bool is_original_llava(const fs::path& place) {
  if (is_present(place / kVisionFile)) {
    return Config::read(place / kVisionFile).section("model").has("mm_vision_tower");
  }
  return is_present(place / "config.json") &&
         Config::read(place / "config.json").has("mm_vision_tower");
}

std::optional<VisionSettings> gather_vision(const VisionSource& source, const Config& config,
                                            Tensors& tensors, const Reporter& reporter) {
  const fs::path& place = source.place;
  const bool saved = !place.empty() && is_present(place / kVisionFile);
  const bool has_tower = saved || models::find_family(config).tower != nullptr;
  if (!source.mmproj.empty()) {
    if (has_tower) {
      fail(ErrorKind::invalid_argument,
           "mmproj cannot be used: this model has its own vision tower");
    }
    return add_projector(source.mmproj, config, tensors);
  }
  if (saved) {
    const Config both = Config::read(place / kVisionFile);
    return VisionSettings{both.section("model"), both.section("preprocessor")};
  }
  if (has_tower) {
    if (place.empty()) return VisionSettings{config, config.section("preprocessor_config")};
    if (config.has("mm_vision_tower")) return add_named_tower(source, config, tensors, reporter);
    return VisionSettings{config, read_preprocessor(place, reporter)};
  }
  const fs::path beside = gguf::is_gguf(place) ? find_projector(place) : fs::path();
  if (beside.empty()) return std::nullopt;
  try {
    return add_projector(beside, config, tensors);
  } catch (const Error& error) {
    reporter.warn(fmt::format("the model runs without images: {}", error.what()));
    return std::nullopt;
  }
}

}  // namespace nybble
