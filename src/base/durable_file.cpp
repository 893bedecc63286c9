#include "base/durable_file.h"

#include <random>
#include <span>
#include <system_error>

#include "base/error.h"
#include "base/system_files.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

void check_written(const fs::path& path, std::error_code error) {
  if (!error) return;
  fail(ErrorKind::io, "cannot write {}: {}{}", path.string(), error.message(),
       system_files::is_disk_full(error) ? "; free some space and try again" : "");
}

int open_in_new_folders(const fs::path& path) {
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  check_written(path, error);
  const int file = system_files::open_to_append(path, error);
  check_written(path, error);
  return file;
}

}  // namespace

GrowingFile::GrowingFile(const fs::path& path) : path_(path), file_(open_in_new_folders(path)) {}

GrowingFile::~GrowingFile() { system_files::close(file_); }

std::uint64_t GrowingFile::size() const {
  std::error_code error;
  const std::uint64_t bytes = system_files::size(file_, error);
  check_written(path_, error);
  return bytes;
}

void GrowingFile::append(std::string_view bytes) {
  check_written(path_, system_files::append(file_, std::as_bytes(std::span(bytes))));
}

void GrowingFile::clear() { check_written(path_, system_files::clear(file_)); }

void GrowingFile::publish(const fs::path& target) {
  check_written(path_, system_files::flush(file_));
  check_written(target, system_files::rename(path_, target));
  path_ = target;
}

void replace_file(const fs::path& path, std::string_view content) {
  GrowingFile draft(fmt::format("{}.{:08x}.tmp", path.string(), std::random_device()()));
  try {
    draft.append(content);
    draft.publish(path);
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove(draft.path(), ignored);
    throw;
  }
}

FileLock::~FileLock() {
  if (file_ >= 0) system_files::close(file_);
}

bool FileLock::try_lock() {
  if (file_ >= 0) return true;
  const int file = open_in_new_folders(path_);
  if (!system_files::try_lock(file, path_)) {
    system_files::close(file);
    return false;
  }
  file_ = file;
  return true;
}

}  // namespace nybble
