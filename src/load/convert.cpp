#include "load/convert.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <string_view>
#include <system_error>
#include <vector>

#include "api/interop.h"
#include "base/ascii.h"
#include "base/error.h"
#include "base/file_watch.h"
#include "base/paths.h"
#include "base/staged_folder.h"
#include "base/text_file.h"
#include "checkpoint/gguf/files.h"
#include "checkpoint/saved_format.h"
#include "load/gguf_text.h"
#include "load/load_plan.h"
#include "load/model_state.h"
#include "measure/divergence.h"
#include "model_files/companion_files.h"
#include "model_files/tokenizer_files.h"
#include "nybble/model.h"
#include "options/callbacks.h"
#include "rounding/recipe.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTemplateFile = "chat_template.jinja";

bool is_companion(const fs::path& name) {
  return is_settings_file(name.generic_string()) || is_vocabulary_file(name.string());
}

// The sorted names in `folder`, with the files of its settings' folders in place of those.
std::vector<fs::path> list_model_folder(const fs::path& folder, const fs::path& below = {}) {
  std::vector<fs::path> names;
  std::error_code error;
  for (const fs::path& entry : entries_of(folder / below, error)) {
    const fs::path name = below / entry.filename();
    if (std::error_code ignored;
        is_settings_folder(name.generic_string()) && fs::is_directory(entry, ignored)) {
      std::ranges::copy(list_model_folder(folder, name), std::back_inserter(names));
    } else {
      names.push_back(name);
    }
  }
  if (error) fail(ErrorKind::io, "cannot read {}: {}", (folder / below).string(), error.message());
  std::ranges::sort(names);
  return names;
}

// Saving deletes what the folder holds, so that may only be what an earlier conversion wrote.
void check_replaceable(const fs::path& folder) {
  if (folder.empty()) fail(ErrorKind::invalid_argument, "name a folder to save the model in");
  check_folder_name(folder);
  std::error_code error;
  // As StagedFolder resolves it: "absent/../full" names the folder "full".
  const fs::path target = real_path(folder, error);
  if (!fs::exists(target, error)) return;
  if (!fs::is_directory(target, error)) {
    fail(ErrorKind::invalid_argument, "{} is a file; name a new or empty folder", folder.string());
  }
  const std::vector<fs::path> names = list_model_folder(target);
  const bool saved = std::ranges::find(names, fs::path(kSavedWeightsFile)) != names.end();
  for (const fs::path& name : names) {
    const bool ours = name == kSavedWeightsFile || is_companion(name);
    if (saved && ours && !fs::is_directory(target / name, error)) continue;
    fail(ErrorKind::invalid_argument,
         "{} holds {}, which is not part of a saved model and would be lost; name a new or empty "
         "folder, or move that away",
         folder.string(), name.string());
  }
}

void check_not_source(const fs::path& folder, const fs::path& source) {
  std::error_code error;
  if (fs::equivalent(real_path(folder, error), source, error)) {
    fail(ErrorKind::invalid_argument,
         "{} is the model that is being converted; name another folder to save it in",
         folder.string());
  }
}

void check_space(const fs::path& folder, std::size_t bytes) {
  std::error_code error;
  fs::path existing = real_path(folder, error);
  while (existing.has_relative_path() && !fs::exists(existing, error)) {
    existing = existing.parent_path();
  }
  // Some network and virtual file systems report no size at all.
  const fs::space_info space = fs::space(existing, error);
  if (!error && space.capacity > 0 && space.free < bytes) {
    fail(ErrorKind::io,
         "cannot write {}: it needs {} MB and the disk has {} MB free; free some space or choose "
         "another disk",
         folder.string(), bytes / 1'000'000 + 1, space.free / 1'000'000);
  }
}

// A template that the user names replaces all of the model's own.
Files named_template(const LoadOptions& options) {
  if (options.chat_template.empty()) return {};
  return {{std::string(kTemplateFile), read_text_file(options.chat_template)}};
}

// The settings that no file of the model's own has as the saved weights need them.
Files planned_files(const LoadPlan& plan) {
  Files files = gguf::is_gguf(plan.info.folder) ? gguf_companions(plan.info.folder) : Files();
  if (plan.vision_settings) files[std::string(kVisionFile)] = plan.vision_settings->json_text();
  // Those of a quantized folder describe how its own files hold the weights.
  const fs::path file = plan.info.folder / "config.json";
  const std::string settings = plan.checkpoint.config().json_text();
  if (std::error_code error; !plan.info.folder.empty() && fs::is_regular_file(file, error) &&
                             Config::read(file).json_text() != settings) {
    files["config.json"] = settings;
  }
  return files;
}

// `files` take the place of those in `source`, which may be empty or a GGUF file.
void write_companions(const fs::path& source, const Files& files, StagedFolder& staged) {
  const bool replaced = files.contains(std::string(kTemplateFile));
  const bool has_folder = !source.empty() && !gguf::is_gguf(source);
  for (const fs::path& name : has_folder ? list_model_folder(source) : std::vector<fs::path>()) {
    const bool is_template = name.stem() == "chat_template" || name.extension() == ".jinja";
    if (!is_companion(name) || files.contains(name.generic_string()) || (replaced && is_template)) {
      continue;
    }
    const MappedFile file(source / name);
    staged.begin_file(name);
    staged.write(file.bytes());
  }
  for (const auto& [name, bytes] : files) {
    staged.begin_file(name);
    staged.write(std::as_bytes(std::span(bytes)));
  }
}

void write_folder(const fs::path& folder, const fs::path& source, const Files& files,
                  const SavedWeights& weights, const FileWatch& sources, ThreadPool& pool,
                  const LoadOptions& options) {
  Progress progress{
      .stage = Progress::Stage::write, .item = kSavedWeightsFile, .total = weights.file_bytes()};
  StagedFolder staged(folder);
  check_space(folder, progress.total);
  write_companions(source, files, staged);
  // Last, so that a staging folder that a kill left behind never passes for a model.
  staged.begin_file(kSavedWeightsFile);
  sources.reading([&] {
    weights.write(pool, [&](std::span<const std::byte> bytes) {
      if (bytes.empty()) return;
      staged.write(bytes);
      progress.done += bytes.size();
      report(options, progress);
    });
  });
  check_replaceable(folder);  // again: minutes may have passed
  staged.commit();
}

// The loaded model's folder, or nothing if that is gone and nothing in it is needed.
fs::path companion_source(const Model::State& state, const Files& files) {
  const fs::path& source = state.save_source.folder;
  std::error_code error;
  const auto has = [&](std::string_view name) {
    return files.contains(std::string(name)) || fs::exists(source / name, error);
  };
  if (state.tokenizer.state && std::ranges::none_of(kVocabularyFiles, has)) {
    fail(ErrorKind::not_found,
         "the tokenizer's files are no longer in {}, and saving copies them; put them back",
         source.string());
  }
  return fs::is_directory(source, error) ? source : fs::path();
}

}  // namespace

void check_folder_name(const fs::path& folder) {
  constexpr auto kFileEndings = std::to_array<std::string_view>(
      {".gguf",   ".ggml",    ".llamafile", ".safetensors", ".bin",  ".pt",  ".pth",
       ".ckpt",   ".pkl",     ".npz",       ".h5",          ".onnx", ".xml", ".blob",
       ".tflite", ".mlmodel", ".mlpackage", ".json",        ".zip",  ".tar", ".gz",
       ".tgz",    ".xz",      ".zst",       ".7z"});
  const std::string ending = lowercased(folder.extension().string());
  std::error_code error;
  if (std::ranges::count(kFileEndings, ending) == 0 || fs::is_directory(folder, error)) return;
  fail(ErrorKind::invalid_argument,
       "{} is named like a {} file, but Nybble writes a folder in its own format, with {}, "
       "config.json and the tokenizer; name a folder, such as {}",
       folder.string(), ending, kSavedWeightsFile, fs::path(folder).replace_extension().string());
}

ModelInfo Model::convert(const std::string& model, const fs::path& folder,
                         const LoadOptions& options) {
  if (!options.draft.empty() || options.speculative) {
    fail(ErrorKind::invalid_argument,
         "a saved model holds no draft; give draft or speculative when you load it");
  }
  check_not_source(folder, model);
  check_replaceable(folder);
  const FileWatch sources;
  std::optional<LoadPlan> planned;
  sources.mapping([&] { planned.emplace(plan_load(model, options)); });
  LoadPlan& plan = planned.value();
  check_not_source(folder, plan.info.folder);
  const OptionalTokenizer tokenizer =
      OptionalTokenizer::load(plan.info.folder, options.chat_template);
  plan.finish(tokenizer, options);
  const DivergenceProbe probe(plan, tokenizer, options);
  if (options.calibrate) calibrate(plan, tokenizer, options);
  plan.info.kl_divergence = probe.measure();

  Files files = named_template(options);
  files.merge(planned_files(plan));
  write_folder(folder, plan.info.folder, files,
               {.matrices = plan.weights(), .vectors = plan.checkpoint.used_vectors()}, sources,
               *plan.device.pool, options);
  plan.info.folder = folder;
  plan.info.load_seconds = plan.seconds();
  return std::move(plan.info);
}

SaveSource SaveSource::of(const LoadPlan& plan, const LoadOptions& options) {
  SaveSource source{.files = planned_files(plan), .vectors = plan.checkpoint.used_vectors()};
  if (plan.info.folder.empty()) return source;
  std::error_code error;
  source.folder = absolute_path(plan.info.folder, error);
  // A pipe can be read only once, and the tokenizer needs it.
  if (fs::is_regular_file(options.chat_template, error)) {
    source.files.merge(named_template(options));
  } else {
    source.lost_template = options.chat_template;
  }
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (source.files.contains(name) || !fs::is_regular_file(source.folder / name, error)) continue;
    const MappedFile file(source.folder / name);
    source.files[name].assign(reinterpret_cast<const char*>(file.bytes().data()),
                              file.bytes().size());
  }
  return source;
}

void save_model(const Model& model, const fs::path& folder, Files files,
                const LoadOptions& options) {
  for (const auto& [name, bytes] : files) {
    if (is_companion(name)) continue;
    fail(ErrorKind::invalid_argument, "a saved model cannot hold a file named {}", name);
  }
  const Model::State& state = Model::State::of(model);
  const SaveSource& source = state.save_source;
  if (!source.lost_template.empty() && !files.contains(std::string(kTemplateFile))) {
    fail(ErrorKind::unsupported,
         "the chat template {} was not a regular file, so it cannot be saved; load it from one",
         source.lost_template.string());
  }
  files.insert(source.files.begin(), source.files.end());
  check_replaceable(folder);
  std::vector<Weight> matrices = state.graph.weights();
  if (state.vision) {
    state.vision->load();
    std::ranges::copy(state.vision->tower().weights(), std::back_inserter(matrices));
  }
  ThreadPool pool(std::max(1, state.info.threads));
  write_folder(folder, companion_source(state, files), files,
               {.matrices = matrices, .vectors = source.vectors, .in_use = true}, state.files, pool,
               options);
}

void Model::save(const fs::path& folder) const { save_model(*this, folder, {}, {}); }

}  // namespace nybble
