#include "checkpoint/folder.h"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text_file.h"
#include "checkpoint/gguf/files.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/saved_format.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSingleFile = "model.safetensors";
constexpr std::string_view kIndexFile = "model.safetensors.index.json";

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
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path& file = entry->path();
    if (has_extension(file, extensions) && !file.filename().string().starts_with('.')) {
      files.push_back(file);
    }
  }
  if (error) fail(ErrorKind::io, "cannot read {}: {}", folder.string(), error.message());
  std::ranges::sort(files);
  return files;
}

void refuse_other_formats(const fs::path& folder) {
  if (const auto files = files_with(folder, {".bin", ".pt", ".pth"}); !files.empty()) {
    fail(ErrorKind::unsupported,
         "{} has weights only in PyTorch's format ({}), which Nybble does not read; load the model "
         "in transformers and call save_pretrained() to get safetensors",
         folder.string(), files.back().filename().string());
  }
}

bool stays_inside(const std::string& name) {
  constexpr std::string_view kForbidden("\\:\0", 3);
  const fs::path path(name);
  return !name.empty() && name.find_first_of(kForbidden) == std::string::npos &&
         !path.has_root_path() && std::ranges::find(path, fs::path("..")) == path.end();
}

Tensors read_file(const fs::path& path) {
  Safetensors file = read_safetensors(path);
  return is_saved_format(file) ? saved_tensors(std::move(file), path) : std::move(file.tensors);
}

Tensors read_shards(const fs::path& folder) {
  const Config index = Config::read(folder / kIndexFile);
  const Config map = index.section("weight_map");
  if (map.empty()) index.reject("weight_map", "is missing or empty");

  std::map<std::string, Tensors> shards;
  Tensors tensors;
  for (const std::string& name : map.keys()) {
    const std::string shard = map.required(name, map.text(name));
    if (!shards.contains(shard)) {
      if (!stays_inside(shard)) {
        map.reject(name,
                   fmt::format("is \"{}\", which is not a file in the model's folder", shard));
      }
      if (!is_listed(folder / shard)) {
        fail(ErrorKind::not_found, "{} is missing, though {} lists it; download or copy it again",
             (folder / shard).string(), kIndexFile);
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
  const bool whole =
      is_listed(folder / "config.json") && !files_with(folder, {".safetensors", ".bin"}).empty();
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
  if (!has_extension(path, {".json", ".safetensors", ".bin", ".model"})) {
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
    if (is_listed(folder / "adapter_config.json")) {
      fail(ErrorKind::unsupported,
           "{} holds an adapter, not a whole model; merge it into its base model first",
           folder.string());
    }
    fail(ErrorKind::not_found,
         "{} has no config.json; name the folder that holds it and the model's weights",
         folder.string());
  }
  Config config = Config::read(folder / "config.json");
  if (const Config quantization = config.section("quantization_config"); !quantization.empty()) {
    config.reject("quantization_config",
                  fmt::format("says that the weights are quantized by {}, which Nybble does not "
                              "read; use the original model, which it quantizes itself",
                              quantization.text("quant_method").value_or("another tool")),
                  ErrorKind::unsupported);
  }
  return config;
}

Tensors read_model_tensors(const fs::path& folder) {
  if (gguf::is_gguf(folder)) return gguf::read_model(gguf::open(folder)).tensors;
  // Where there are both, transformers too takes the single file before the index.
  for (const std::string_view name : {kSavedWeightsFile, kSingleFile}) {
    if (is_listed(folder / name)) return read_file(folder / name);
  }
  if (is_listed(folder / kIndexFile)) return read_shards(folder);

  const std::vector<fs::path> files = files_with(folder, {".safetensors"});
  if (files.empty()) {
    refuse_other_formats(folder);
    fail(ErrorKind::not_found, "{} has no weights; download or copy {}, or {} and its shards",
         folder.string(), kSingleFile, kIndexFile);
  }
  const std::string first = files.front().filename().string();
  if (files.size() > 1 || first.find("-of-") != std::string::npos) {
    fail(ErrorKind::not_found, "{} has {} but no {} to list the shards; download or copy it too",
         folder.string(), first, kIndexFile);
  }
  return read_file(files.front());
}

}  // namespace nybble
