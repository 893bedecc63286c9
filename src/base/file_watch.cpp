#include "base/file_watch.h"

#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/watched_file.h"

namespace nybble {

struct FileWatch::State {
  // The watch that a file joins if this thread maps it now.
  static std::shared_ptr<State>& joined() {
    thread_local std::shared_ptr<State> state;
    return state;
  }

  // The watch of each watched file.
  struct Index {
    std::mutex mutex;
    std::map<const MappedFile*, std::shared_ptr<State>> watches;
  };

  // Never destroyed, since a static object may hold a model.
  static Index& index() {
    static Index* const all = std::make_unique<Index>().release();
    return *all;
  }

  std::mutex mutex;  // guards the rest
  std::map<const MappedFile*, WatchedFile> files;
  std::filesystem::path changed;  // the first that was found to have; it may be unmapped by now
};

FileWatch::FileWatch() : state_(std::make_shared<State>()) {}

void FileWatch::mapping(const std::function<void()>& work) const {
  std::shared_ptr<State> outer = std::exchange(State::joined(), state_);
  try {
    reading(work);
  } catch (...) {
    State::joined() = std::move(outer);
    throw;
  }
  State::joined() = std::move(outer);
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

void MappingEvents::mapped(const MappedFile& file, OpenFile opened) {
  const std::shared_ptr<FileWatch::State>& watch = FileWatch::State::joined();
  if (!watch) return;
  FileWatch::State::Index& index = FileWatch::State::index();
  const std::scoped_lock lock(index.mutex, watch->mutex);
  watch->files.try_emplace(&file, file, opened);
  index.watches[&file] = watch;
}

void MappingEvents::unmapping(const MappedFile& file) {
  FileWatch::State::Index& index = FileWatch::State::index();
  std::unique_lock index_lock(index.mutex);
  const auto entry = index.watches.extract(&file);
  index_lock.unlock();
  if (entry.empty()) return;
  FileWatch::State& watch = *entry.mapped();
  const std::scoped_lock lock(watch.mutex);
  const auto watched = watch.files.extract(&file);
  if (watch.changed.empty() && watched.mapped().changed()) watch.changed = file.path();
}

}  // namespace nybble
