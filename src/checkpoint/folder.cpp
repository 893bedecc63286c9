#include "checkpoint/folder.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/paths.h"
#include "base/text_file.h"
#include "checkpoint/adapter.h"
#include "checkpoint/gguf/files.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/quantized/decoder.h"
#include "checkpoint/saved_format.h"
#include "checkpoint/torch/state_dict.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSafetensorsFile = "model.safetensors";
constexpr std::string_view kTorchFile = "pytorch_model.bin";
constexpr std::string_view kIndexSuffix = ".index.json";

// How the files begin that trainers and exporters leave beside a model's weights.
constexpr auto kNotWeights = std::to_array<std::string_view>(
    {"adapter_model", "training_args", "optimizer", "scheduler", "scaler", "rng_state",
     "mm_projector", "non_lora_trainables", "openvino_", "ggml-"});

// Also true of a dangling link or a file that may not be read, so that opening it names the cause.
bool is_listed(const fs::path& path) {
  std::error_code error;
  return fs::symlink_status(path, error).type() != fs::file_type::not_found;
}

bool has_extension(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  return std::ranges::find(extensions, path.extension().string()) != extensions.end();
}

// Sorted. Hidden files, such as the "._" twins that macOS leaves, do not count.
std::vector<fs::path> files_with(const fs::path& folder,
                                 std::initializer_list<std::string_view> extensions) {
  std::error_code error;
  std::vector<fs::path> files = entries_of(folder, error);
  if (error) fail(ErrorKind::io, "cannot read {}: {}", folder.string(), error.message());
  std::erase_if(files, [&](const fs::path& file) {
    return !has_extension(file, extensions) || file.filename().string().starts_with('.');
  });
  return files;
}

// Safetensors if there are any.
std::vector<fs::path> weights_files(const fs::path& folder) {
  const auto weights_with = [&](std::initializer_list<std::string_view> extensions) {
    std::vector<fs::path> files = files_with(folder, extensions);
    std::erase_if(files, [](const fs::path& file) {
      const std::string name = file.filename().string();
      return std::ranges::any_of(kNotWeights, [&](auto start) { return name.starts_with(start); });
    });
    return files;
  };
  const std::vector<fs::path> files = weights_with({".safetensors"});
  return files.empty() ? weights_with({".bin", ".pt", ".pth"}) : files;
}

[[noreturn]] void refuse_adapter(const fs::path& folder) {
  const auto base = Config::read(folder / kAdapterSettingsFile).text("base_model_name_or_path");
  fail(ErrorKind::unsupported,
       "{} holds an adapter, not a whole model; name the model that it was trained on{}, and give "
       "this folder as --lora",
       folder.string(), base && !base->empty() ? fmt::format(" ({})", *base) : "");
}

// A saved model holds Nybble's own encodings, whatever lies beside it.
quantized::Decoder decoder_in(const fs::path& folder, const Config& config) {
  if (gguf::is_gguf(folder) || is_listed(folder / kSavedWeightsFile)) return {};
  return quantized::find_decoder(folder, config);
}

Tensors read_file(const fs::path& path) {
  if (has_extension(path, {".bin", ".pt", ".pth"})) return torch::read_state_dict(path);
  Safetensors file = read_safetensors(path);
  return is_saved_format(file) ? saved_tensors(std::move(file), path) : std::move(file.tensors);
}

Tensors read_shards(const fs::path& folder, const std::string& index_file) {
  const Config index = Config::read(folder / index_file);
  const Config map = index.section("weight_map");
  if (map.empty()) index.reject("weight_map", "is missing or empty");

  std::map<std::string, Tensors> shards;
  Tensors tensors;
  for (const std::string& name : map.keys()) {
    const std::string shard = map.required(name, map.text(name));
    if (!shards.contains(shard)) {
      if (!stays_inside(std::string_view(shard).substr(shard.starts_with("./") ? 2 : 0))) {
        map.reject(name,
                   fmt::format("is \"{}\", which is not a file in the model's folder", shard));
      }
      if (!is_listed(folder / shard)) {
        fail(ErrorKind::not_found, "{} is missing, though {} lists it; download or copy it again",
             (folder / shard).string(), index_file);
      }
      shards[shard] = read_file(folder / shard);
    }
    // A tensor that is not where the index says shows up below, or as missing if a model needs it.
    tensors.insert(shards[shard].extract(name));
  }
  // Those that the index leaves out are the model's too.
  for (auto& [shard, rest] : shards) tensors.merge(rest);
  return tensors;
}

// Repositories of GGUF files often keep a config.json, so that alone does not make a model.
fs::path model_in(const fs::path& folder) {
  const bool whole = is_listed(folder / "config.json") && !weights_files(folder).empty();
  const fs::path file = whole ? fs::path() : gguf::find_in_folder(folder);
  return file.empty() ? folder : file;
}

}  // namespace

fs::path find_model_folder(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) {
    if (!fs::is_regular_file(path / "refs" / "main", error)) return model_in(path);
    const std::string line = read_text_file(path / "refs" / "main");
    const std::string commit = line.substr(0, line.find_first_of(" \r\n"));
    const fs::path snapshot = path / "snapshots" / commit;
    return stays_inside(commit) && fs::is_directory(snapshot, error) ? model_in(snapshot) : path;
  }
  if (gguf::is_gguf(path)) return path;
  if (!has_extension(path, {".json", ".safetensors", ".bin", ".pt", ".pth", ".model"})) {
    fail(ErrorKind::invalid_argument,
         "{} is not a model; name a GGUF file, or a folder that holds config.json and the weights",
         path.string());
  }
  // Links are not followed: in the hub's cache they lead to a folder of nameless blobs.
  return path.has_parent_path() ? path.parent_path() : ".";
}

Config read_model_config(const fs::path& folder) {
  if (gguf::is_gguf(folder)) return gguf::read_model(gguf::open(folder)).config;
  if (!is_listed(folder / "config.json")) {
    if (is_listed(folder / kAdapterSettingsFile)) refuse_adapter(folder);
    fail(ErrorKind::not_found,
         "{} has no config.json; name the folder that holds it and the model's weights",
         folder.string());
  }
  Config config = Config::read(folder / "config.json");
  decoder_in(folder, config);
  return config;
}

Tensors read_model_tensors(const fs::path& folder) {
  if (gguf::is_gguf(folder)) return gguf::read_model(gguf::open(folder)).tensors;
  if (is_listed(folder / kSavedWeightsFile)) return read_file(folder / kSavedWeightsFile);
  // In the order that transformers tries them.
  for (const std::string_view name : {kSafetensorsFile, kTorchFile}) {
    if (is_listed(folder / name)) return read_file(folder / name);
    const std::string index = fmt::format("{}{}", name, kIndexSuffix);
    if (is_listed(folder / index)) return read_shards(folder, index);
  }

  const std::vector<fs::path> files = weights_files(folder);
  if (files.empty()) {
    if (is_listed(folder / kAdapterSettingsFile)) refuse_adapter(folder);
    fail(ErrorKind::not_found,
         "{} has no weights; download or copy {} or {}, or an index and its shards",
         folder.string(), kSafetensorsFile, kTorchFile);
  }
  const std::string first = files.front().filename().string();
  const std::string_view usual = first.ends_with(".safetensors") ? kSafetensorsFile : kTorchFile;
  if (first.find("-of-") != std::string::npos) {
    fail(ErrorKind::not_found, "{} has {} but no {}{} to list the shards; download or copy it too",
         folder.string(), first, usual, kIndexSuffix);
  }
  if (files.size() > 1) {
    fail(ErrorKind::not_found,
         "{} has both {} and {}; rename the one that holds the weights to {}, or if they are "
         "shards, download or copy {}{} too",
         folder.string(), first, files[1].filename().string(), usual, usual, kIndexSuffix);
  }
  return read_file(files.front());
}

StoredModel read_model(const fs::path& folder, const Config& config) {
  Tensors tensors = read_model_tensors(folder);
  const quantized::Decoder decode = decoder_in(folder, config);
  if (!decode) return {config, std::move(tensors)};
  nlohmann::json settings = config.object();
  decode(tensors, settings, folder.string());
  return {Config::of(std::move(settings), config.source()), std::move(tensors)};
}

}  // namespace nybble
