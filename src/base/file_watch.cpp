#include "base/file_watch.h"

#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/watched_file.h"

namespace nybble {

struct WatchedFiles {
  std::mutex mutex;  // guards the rest
  std::map<const MappedFile*, WatchedFile> files;
  std::filesystem::path changed;  // the first that was found to have; it may be unmapped by now
};

namespace {

// The watch that a file joins if this thread maps it now.
std::shared_ptr<WatchedFiles>& current_watch() {
  thread_local std::shared_ptr<WatchedFiles> watch;
  return watch;
}

}  // namespace

FileWatch::FileWatch() : state_(std::make_shared<WatchedFiles>()) {}

void FileWatch::mapping(const std::function<void()>& work) const {
  std::shared_ptr<WatchedFiles> outer = std::exchange(current_watch(), state_);
  try {
    reading(work);
  } catch (...) {
    current_watch() = std::move(outer);
    throw;
  }
  current_watch() = std::move(outer);
}

void FileWatch::check() const {
  const std::scoped_lock lock(state_->mutex);
  for (const auto& [mapped, file] : state_->files) {
    if (state_->changed.empty() && file.changed()) state_->changed = mapped->path();
  }
  if (state_->changed.empty()) return;
  fail(ErrorKind::io,
       "{} was overwritten or became unreadable while the model was using it; load the model "
       "again. To replace a file that is in use, rename the new one over it",
       state_->changed.string());
}

std::shared_ptr<const void> join_current_watch(const MappedFile& file, OpenFile opened) {
  const std::shared_ptr<WatchedFiles> watch = current_watch();
  if (!watch) return nullptr;
  {
    const std::scoped_lock lock(watch->mutex);
    watch->files.try_emplace(&file, file, opened);
  }
  const auto leave = [watch](const MappedFile* leaving) {
    const std::scoped_lock lock(watch->mutex);
    const auto watched = watch->files.extract(leaving);
    if (watch->changed.empty() && watched.mapped().changed()) watch->changed = leaving->path();
  };
  return {&file, leave};
}

}  // namespace nybble
