#include "api/vision_source.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "api/callbacks.h"
#include "api/locate.h"
#include "base/error.h"
#include "base/gguf_names.h"
#include "base/json.h"
#include "base/paths.h"
#include "checkpoint/folder.h"
#include "checkpoint/gguf/files.h"
#include "checkpoint/gguf/projector.h"
#include "hub/hub.h"
#include "models/registry.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

nlohmann::json json_of(const Config& config) {
  return parse_json(config.json_text(), config.source());
}

// transformers 5 nests it in the processor's file, which then wins.
Config read_preprocessor(const fs::path& folder, const LoadOptions& options) {
  if (const fs::path file = folder / "processor_config.json"; is_present(file)) {
    Config nested = Config::read(file).section("image_processor");
    if (!nested.empty()) return nested;
  }
  const fs::path file = folder / "preprocessor_config.json";
  if (is_present(file)) return Config::read(file);
  warn(options,
       fmt::format("{} is missing, so images are prepared with the family's usual settings",
                   file.string()));
  return Config::parse("{}", file.string());
}

// The original LLaVA names its CLIP model, by a path or a hub id.
VisionSettings add_named_tower(const fs::path& folder, const Config& config, Tensors& tensors,
                               const LoadOptions& options) {
  const std::string name = config.required("mm_vision_tower", config.text("mm_vision_tower"));
  fs::path place = folder / name;
  if (!is_present(place)) place = name;
  if (!is_present(place)) {
    if (!hub::is_model_id(name)) {
      config.reject("mm_vision_tower",
                    fmt::format("is \"{}\", which is neither a folder nor a Hugging Face id", name),
                    ErrorKind::not_found);
    }
    place = fetch_repository(name, options);
  }
  const Config clip = read_model_config(place);
  nlohmann::json settings = json_of(config);
  settings["vision_config"] =
      json_of(clip.has("vision_config") ? clip.section("vision_config") : clip);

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
          .preprocessor = read_preprocessor(place, options),
          .origin = place};
}

// The words of a GGUF file's name that say which model it is, and not in which type.
std::set<std::string> model_words(const std::string& name) {
  std::set<std::string> words;
  std::string word;
  for (const char c : fs::path(gguf::part_names(name).front()).stem().string() + "-") {
    if (c != '-' && c != '.' && c != ' ') {
      word += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
      continue;
    }
    const std::string_view head =
        std::string_view(word).substr(0, word.find_first_of("0123456789"));
    const bool is_type = head == "q" || head == "iq" || head == "f" || head == "bf" || head == "fp";
    const bool is_filler = word == "mmproj" || word == "model" || word == "ggml" || word == "ud" ||
                           word == "of" || word.starts_with("000");
    if (!is_type && !is_filler && !word.empty()) words.insert(word);
    word.clear();
  }
  return words;
}

// People keep many models in one folder, so a tower belongs to a model only if its name says so,
// or if its name says nothing and there is no other model.
fs::path find_projector_in(const fs::path& folder, const std::set<std::string>& model) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  std::ranges::sort(names);
  const bool alone = std::ranges::all_of(gguf::model_names(names), [&](const std::string& name) {
    return model_words(name) == model;
  });
  std::erase_if(names, [&](const std::string& name) {
    if (!gguf::is_projector(name) || name.starts_with('.')) return true;
    const std::set<std::string> words = model_words(name);
    return words.empty() ? !alone : !std::ranges::includes(model, words);
  });
  if (names.empty()) return {};
  const std::string halves = gguf::find_variant(names, "f16");
  return folder / (halves.empty() ? names.front() : halves);
}

// A repository keeps large models in subfolders, and their tower at its top.
fs::path find_projector(const fs::path& model) {
  std::error_code error;
  const fs::path folder = absolute_path(model, error).parent_path();
  const std::set<std::string> words = model_words(model.filename().string());
  const fs::path found = find_projector_in(folder, words);
  const bool nested = folder.parent_path().parent_path().filename() == "snapshots";
  return found.empty() && nested ? find_projector_in(folder.parent_path(), words) : found;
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
  return nlohmann::json{{"model", json_of(model)}, {"preprocessor", json_of(preprocessor)}}.dump(
             2) +
         "\n";
}

bool is_original_llava(const fs::path& place) {
  if (is_present(place / kVisionFile)) {
    return Config::read(place / kVisionFile).section("model").has("mm_vision_tower");
  }
  return is_present(place / "config.json") &&
         Config::read(place / "config.json").has("mm_vision_tower");
}

std::optional<VisionSettings> gather_vision(const fs::path& place, const Config& config,
                                            Tensors& tensors, const LoadOptions& options) {
  const bool saved = !place.empty() && is_present(place / kVisionFile);
  const bool has_tower = saved || models::find_family(config).tower != nullptr;
  if (!options.mmproj.empty()) {
    if (has_tower) {
      fail(ErrorKind::invalid_argument,
           "mmproj cannot be used: this model has its own vision tower");
    }
    return add_projector(options.mmproj, config, tensors);
  }
  if (saved) {
    const Config both = Config::read(place / kVisionFile);
    return VisionSettings{both.section("model"), both.section("preprocessor")};
  }
  if (has_tower) {
    if (place.empty()) return VisionSettings{config, config.section("preprocessor_config")};
    if (config.has("mm_vision_tower")) return add_named_tower(place, config, tensors, options);
    return VisionSettings{config, read_preprocessor(place, options)};
  }
  const fs::path beside = gguf::is_gguf(place) ? find_projector(place) : fs::path();
  if (beside.empty()) return std::nullopt;
  try {
    return add_projector(beside, config, tensors);
  } catch (const Error& error) {
    warn(options, fmt::format("the model runs without images: {}", error.what()));
    return std::nullopt;
  }
}

}  // namespace nybble
