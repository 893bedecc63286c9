#include "hub/selection.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <string_view>
#include <system_error>

#include "base/error.h"
#include "base/json.h"
#include "base/paths.h"
#include "hub/names.h"
#include "model_files/companion_files.h"
#include "model_files/gguf_names.h"
#include "model_files/tokenizer_files.h"

namespace nybble::hub {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr const char* kConfig = "config.json";
constexpr const char* kAdapterConfig = "adapter_config.json";
constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kLayers = "nybble-layers.safetensors";

// As the loader prefers them. Each holds the weights, or is the index of their shards.
constexpr std::array kWeights = {"nybble.safetensors",
                                 "model.safetensors",
                                 "model.safetensors.index.json",
                                 "pytorch_model.bin",
                                 "pytorch_model.bin.index.json",
                                 "adapter_model.safetensors",
                                 "adapter_model.bin"};
// Settings that only the publisher's own weights need.
constexpr std::array kWeightSettings = {kAdapterConfig, "bigdl_config.json", "quantize_config.json",
                                        "quant_config.json"};

// What an id with no variant gets, best first.
constexpr std::array kUsualVariants = {"Q4_K_M", "Q4_0", "Q4_K_S", "Q5_K_M", "Q6_K",
                                       "Q8_0",   "BF16", "F16",    "FP16"};

Names shards_named_by(const fs::path& index) {
  const nlohmann::json root = read_json_file(index);
  const auto map = root.find("weight_map");
  if (map == root.end() || !map->is_object() || map->empty()) {
    fail(ErrorKind::bad_file, "{} has no weight_map", index.string());
  }
  std::set<std::string> shards;
  for (const nlohmann::json& shard : *map) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (!stays_inside(name)) {
      fail(ErrorKind::bad_file,
           "{} names '{}', which is not a plain path inside the model's folder", index.string(),
           printable(name));
    }
    shards.insert(name);
  }
  return {shards.begin(), shards.end()};
}

// Empty if there is none.
std::string weights_entry(const Listing& listing) {
  const auto found =
      std::ranges::find_if(kWeights, [&](const char* name) { return listing.contains(name); });
  if (found != kWeights.end()) return *found;
  // AutoGPTQ names its one file after its settings, such as gptq_model-4bit-128g.safetensors.
  Names files;
  for (const auto& [name, file] : listing) {
    if (name.ends_with(".safetensors") && name.find('/') == std::string::npos)
      files.push_back(name);
  }
  const bool lone = files.size() == 1 && files.front().find("-of-") == std::string::npos;
  return lone && listing.contains("quantize_config.json") ? files.front() : "";
}

bool is_index(std::string_view name) { return name.ends_with(".index.json"); }

void require_model(const Listing& listing) {
  if (weights_entry(listing).empty()) {
    const auto other = std::ranges::find_if(listing, [](const auto& entry) {
      return entry.first.ends_with(".onnx") || entry.first.ends_with(".bin") ||
             entry.first.ends_with(".safetensors");
    });
    fail(ErrorKind::unsupported,
         "it has no model.safetensors or pytorch_model.bin, whole or in shards, and no GGUF "
         "model{}; choose another repository",
         other == listing.end() ? "" : ", only such files as " + printable(other->first));
  }
  if (!listing.contains(kConfig) && !listing.contains(kAdapterConfig)) {
    fail(ErrorKind::unsupported, "it has no {}, so it is not a transformers model", kConfig);
  }
}

Names names_in(const Listing& listing) {
  Names names;
  for (const auto& [name, file] : listing) names.push_back(name);
  return names;
}

bool takes_layers(const Listing& listing, const Wanted& wanted) {
  return wanted.for_transformers && listing.contains(kLayers);
}

std::string usual_model(const Names& models) {
  if (models.size() == 1) return models.front();
  for (const char* variant : kUsualVariants) {
    if (std::string name = gguf::find_variant(models, variant); !name.empty()) return name;
  }
  return "";
}

// Towers are small, and Nybble quantizes them itself.
std::string projector_file(const Listing& listing) {
  Names towers = names_in(listing);
  std::erase_if(towers, [](const std::string& name) { return !gguf::is_projector(name); });
  const std::string half = gguf::find_variant(towers, "F16");
  return half.empty() && !towers.empty() ? towers.front() : half;
}

}  // namespace

std::string gguf_file(const Listing& listing, const Wanted& wanted) {
  if (wanted.for_transformers) return "";
  const Names models = gguf::model_names(names_in(listing));
  const bool has_others = !weights_entry(listing).empty() && listing.contains(kConfig);
  if (wanted.variant.empty() && (models.empty() || has_others)) return "";
  if (models.empty()) {
    fail(ErrorKind::not_found, "it has no GGUF model; leave out :{}", printable(wanted.variant));
  }
  std::string name = wanted.variant.empty()
                         ? usual_model(models)
                         : gguf::find_variant(models, gguf::part_names(wanted.variant).front());
  if (!name.empty()) return name;
  std::string known;
  for (const std::string& model : models) known += (known.empty() ? "" : ", ") + printable(model);
  fail(ErrorKind::not_found,
       "it has no GGUF file of {}; after a colon, give the type or the name of one of {}",
       wanted.variant.empty() ? "a usual type" : "type " + printable(wanted.variant), known);
}

Names settings_files(const Listing& listing, const Wanted& wanted) {
  if (!gguf_file(listing, wanted).empty()) return {};
  if (wanted.weights && !takes_layers(listing, wanted)) require_model(listing);
  Names names;
  const auto add = [&](const char* name) {
    if (listing.contains(name)) names.emplace_back(name);
    return listing.contains(name);
  };
  std::ranges::for_each(kWeightSettings, add);
  for (const auto& [name, file] : listing) {
    if (is_settings_file(name)) names.push_back(name);
  }
  // After the optional files, so that an interrupted download never passes is_usable().
  if (!add(kTokenizer)) {
    if (listing.contains("vocab.json")) add("merges.txt");
    for (const std::string_view name : kVocabularyFiles) add(name.data());
  }
  if (const std::string entry = weights_entry(listing); wanted.weights && is_index(entry)) {
    names.push_back(entry);
  }
  if (names.empty()) fail(ErrorKind::unsupported, "it has neither {} nor a tokenizer", kConfig);
  return names;
}

Names weight_files(const Listing& listing, const fs::path& snapshot, const Wanted& wanted) {
  Names names;
  std::string entry = gguf_file(listing, wanted);
  if (!entry.empty()) {
    if (!wanted.weights) return {entry};
    names = gguf::part_names(entry);
    if (const std::string tower = projector_file(listing); wanted.projector && !tower.empty()) {
      names.push_back(tower);
    }
  } else if (wanted.weights && takes_layers(listing, wanted)) {
    names = names_in(listing);  // such a model runs its own code, which was saved with it
    std::erase_if(names,
                  [](const auto& name) { return name != kLayers && !name.ends_with(".py"); });
  } else if (wanted.weights) {
    require_model(listing);
    entry = weights_entry(listing);
    if (!is_index(entry)) return {entry};
    names = shards_named_by(snapshot / entry);
  }
  for (const std::string& name : names) {
    if (listing.contains(name)) continue;
    fail(ErrorKind::not_found, "its {} calls for {}, which the repository lacks", printable(entry),
         printable(name));
  }
  return names;
}

Listing list_folder(const fs::path& snapshot) {
  Listing listing;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(snapshot, error), end; !error && entry != end;
       entry.increment(error)) {
    if (size_on_disk(entry->path()) > 0U) {
      listing.try_emplace(entry->path().lexically_relative(snapshot).generic_string());
    }
  }
  return listing;
}

bool is_usable(const fs::path& snapshot, const Wanted& wanted) try {
  const Listing present = list_folder(snapshot);
  const auto has = [&](std::string_view name) { return present.contains(std::string(name)); };
  const bool has_settings =
      wanted.for_transformers ? has(kConfig) : std::ranges::any_of(kVocabularyFiles, has);
  if (!has_settings && gguf_file(present, wanted).empty()) return false;
  weight_files(present, snapshot, wanted);
  return true;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::not_found && error.kind() != ErrorKind::unsupported) throw;
  return false;
}

}  // namespace nybble::hub
