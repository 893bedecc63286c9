#pragma once

#include <memory>
#include <type_traits>

#include "base/mapped_file.h"
#include "base/this_system.h"

// What FileWatch and each system's MappedFile need of each other.
namespace nybble {

// A handle or a descriptor.
using OpenFile = std::conditional_t<kThisSystem == System::windows, void*, int>;

// The file behind one mapping, which must outlive it. Each system implements it.
class WatchedFile {
 public:
  // `opened` is the file that was mapped. The caller still closes it.
  WatchedFile(const MappedFile& mapped, OpenFile opened);
  WatchedFile(const WatchedFile&) = delete;
  WatchedFile& operator=(const WatchedFile&) = delete;
  ~WatchedFile();

  // Whether it has been written to or cut short, or a part of it could not be read.
  bool changed() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Adds a file that was just mapped to the watch whose mapping() this thread is in, if any. The file
// stays in it until the result is dropped, which must happen before the file is unmapped.
std::shared_ptr<const void> join_current_watch(const MappedFile& file, OpenFile opened);

}  // namespace nybble
