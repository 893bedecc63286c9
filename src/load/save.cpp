#include "load/save.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <vector>

#include "base/ascii.h"
#include "base/error.h"
#include "base/file_watch.h"
#include "base/paths.h"
#include "base/staged_folder.h"
#include "base/text_file.h"
#include "checkpoint/gguf/files.h"
#include "checkpoint/saved_format.h"
#include "load/model_state.h"
#include "model_files/companion_files.h"
#include "model_files/tokenizer_files.h"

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
Files named_template(const fs::path& chat_template) {
  if (chat_template.empty()) return {};
  return {{std::string(kTemplateFile), read_text_file(chat_template)}};
}

// The settings files that a saved model needs, and that cannot be copied from the source.
Files generated_files(const ReadModel& model) {
  Files files = gguf::is_gguf(model.info.folder) ? gguf_companions(model.info.folder) : Files();
  if (model.vision_settings) files[std::string(kVisionFile)] = model.vision_settings->json_text();
  // Those of a quantized folder describe how its own files hold the weights.
  const fs::path file = model.info.folder / "config.json";
  const std::string settings = model.config.json_text();
  if (std::error_code error; !model.info.folder.empty() && fs::is_regular_file(file, error) &&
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
                  const Reporter& reporter) {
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
      reporter.report(progress);
    });
  });
  check_replaceable(folder);  // again: minutes may have passed
  staged.commit();
}

// The loaded model's folder, or nothing if that is gone and nothing in it is needed.
fs::path companion_source(const Model::State& state) {
  const fs::path& source = state.save_source.folder;
  std::error_code error;
  const auto has = [&](std::string_view name) {
    return state.save_source.files.contains(std::string(name)) || fs::exists(source / name, error);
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
  const bool saved = std::ranges::count(names, fs::path(kSavedWeightsFile)) > 0;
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

void write_model(const ReadModel& model, const fs::path& chat_template, const fs::path& folder,
                 const FileWatch& sources, ThreadPool& pool, const Reporter& reporter) {
  Files files = named_template(chat_template);
  files.merge(generated_files(model));
  write_folder(folder, model.info.folder, files,
               {.matrices = model.weights(), .vectors = model.vectors}, sources, pool, reporter);
}

SaveSource SaveSource::of(const ReadModel& model, const fs::path& chat_template) {
  SaveSource source{.files = generated_files(model)};
  if (model.info.folder.empty()) return source;
  std::error_code error;
  source.folder = absolute_path(model.info.folder, error);
  // A pipe can be read only once, and the tokenizer needs it.
  if (fs::is_regular_file(chat_template, error)) {
    source.files.merge(named_template(chat_template));
  } else {
    source.lost_template = chat_template;
  }
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (source.files.contains(name) || !fs::is_regular_file(source.folder / name, error)) continue;
    source.files[name] = read_bytes(source.folder / name, kMaxTextFileBytes, "a settings file");
  }
  return source;
}

void save_model(const Model::State& state, const fs::path& folder, const Reporter& reporter) {
  const SaveSource& source = state.save_source;
  if (!source.lost_template.empty()) {
    fail(ErrorKind::unsupported,
         "the chat template {} was not a regular file, so it cannot be saved; load it from one",
         source.lost_template.string());
  }
  check_replaceable(folder);
  if (state.vision) state.vision->load();
  ThreadPool pool(std::max(1, state.info.threads));
  write_folder(folder, companion_source(state), source.files,
               {.matrices = state.model.weights(), .vectors = state.model.vectors, .in_use = true},
               state.files, pool, reporter);
}

}  // namespace nybble
