#include "hub/cache.h"

#include "base/durable_file.h"
#include "base/error.h"
#include "base/paths.h"
#include "base/system_files.h"
#include "base/text_file.h"
#include "hub/names.h"
#include "model_files/gguf_names.h"

namespace nybble::hub {

namespace fs = std::filesystem;

ModelCache::ModelCache(const fs::path& root, std::string repository) {
  if (const std::size_t slash = repository.find('/'); slash != std::string::npos) {
    repository.replace(slash, 1, "--");
  }
  folder_ = root / ("models--" + repository);
  locks_ = root / ".locks" / folder_.filename();
}

fs::path ModelCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path ModelCache::blob(const RemoteFile& file) const {
  return folder_ / "blobs" / file.blob_name();
}

fs::path ModelCache::partial_blob(const RemoteFile& file) const {
  return blob(file) += ".incomplete";
}

fs::path ModelCache::lock(const RemoteFile& file) const {
  return locks_ / (file.blob_name() + ".lock");
}

std::optional<std::string> ModelCache::read_ref(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  try {
    const std::string commit = trimmed(read_text_file(folder_ / "refs" / revision));
    return is_commit(commit) ? std::optional(commit) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<Listing> ModelCache::read_listing(const std::string& commit) const {
  try {
    return parse_saved_listing(read_text_file(folder_ / "trees" / (commit + ".json")));
  } catch (const Error&) {
    return std::nullopt;
  }
}

void ModelCache::write_ref(const std::string& revision, const std::string& commit) const {
  if (read_ref(revision) != commit) replace_file(folder_ / "refs" / revision, commit);
}

void ModelCache::write_listing(const std::string& commit, const Listing& listing) const {
  replace_file(folder_ / "trees" / (commit + ".json"), format_saved_listing(listing));
}

bool ModelCache::has_blob(const RemoteFile& file) const {
  return size_on_disk(blob(file)) == file.size;
}

// Weights of the wrong size are damaged. Other files of another size were edited, which people do
// to a cached config.json, and must not be overwritten.
bool ModelCache::has(const std::string& commit, const std::string& name,
                     const RemoteFile& file) const {
  const auto size = size_on_disk(snapshot_file(commit, name));
  const bool weights =
      name.ends_with(".safetensors") || name.ends_with(".bin") || gguf::has_gguf_extension(name);
  return size == file.size || (size > 0U && !weights);
}

void ModelCache::link(const std::string& commit, const std::string& name,
                      const RemoteFile& file) const {
  if (has(commit, name, file)) return;
  const fs::path path = snapshot_file(commit, name);
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  fs::remove(path, error);
  fs::create_symlink(blob(file).lexically_relative(path.parent_path()), path, error);
  // On a file system without links the snapshot holds the file itself.
  if (error && !has(commit, name, file)) {
    error = system_files::rename(blob(file), path);
    if (error) fail(ErrorKind::io, "cannot write {}: {}", path.string(), error.message());
  }
}

fs::path ModelCache::snapshot_file(const std::string& commit, const std::string& name) const {
  if (!stays_inside(name)) {
    fail(ErrorKind::bad_file, "the file name '{}' is not a plain path inside the model's folder",
         printable(name));
  }
  return snapshot(commit) / name;
}

}  // namespace nybble::hub
