#pragma once

#include <filesystem>

#include "base/file_watch.h"
#include "load/gguf_text.h"
#include "load/read.h"

// Writes a model as a folder in Nybble's own format, whole or not at all.
namespace nybble {

// What a loaded model keeps so that it can be saved. The tokenizer's files are large, so they stay
// in `folder` until then.
struct SaveSource {
  static SaveSource of(const ReadModel& model, const std::filesystem::path& chat_template);

  std::filesystem::path folder;         // absolute; empty if there is none
  Files files;                          // they replace the folder's
  std::filesystem::path lost_template;  // set if one was named that cannot be read twice
};

// Throws if `folder` is not there yet and is named like a file, such as out.gguf: its caller
// expects a format that Nybble does not write.
void check_folder_name(const std::filesystem::path& folder);

// Saving deletes what the folder holds, so these throw unless that is only an earlier saved model,
// and not the one that is being read.
void check_replaceable(const std::filesystem::path& folder);
void check_not_source(const std::filesystem::path& folder, const std::filesystem::path& source);

// Saves a model that is not loaded, and packs one matrix at a time. `sources` are its files.
void write_model(const ReadModel& model, const std::filesystem::path& chat_template,
                 const std::filesystem::path& folder, const FileWatch& sources, ThreadPool& pool,
                 const Reporter& reporter);

void save_model(const Model::State& state, const std::filesystem::path& folder,
                const Reporter& reporter);

}  // namespace nybble
