#pragma once

#include <exception>
#include <functional>
#include <memory>

namespace nybble {

struct WatchedFiles;

// Notices when a mapped file is written to in place, as `cp` does. Renaming another file over it or
// deleting it leaves the mapping as it was, and does not count. A watched file that is cut short
// reads as zeros instead of ending the process, so read it only within reading(). Copies watch the
// same files, and are safe from several threads.
class FileWatch {
 public:
  FileWatch();  // of no file

  // Like reading(), but also starts to watch the files that `work` maps on this thread.
  void mapping(const std::function<void()>& work) const;

  // Throws, naming the file, if one has changed by the start or the end of `work`. That error
  // replaces any that `work` throws.
  template <typename Work>
  void reading(const Work& work) const {
    check();
    try {
      work();
    } catch (const std::exception&) {
      check();
      throw;
    }
    check();
  }

  // Throws, naming the file, if one has changed.
  void check() const;

 private:
  std::shared_ptr<WatchedFiles> state_;
};

}  // namespace nybble
