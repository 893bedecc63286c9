#include "devices/compile_marker.h"

#include <cstdint>
#include <mutex>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/process_exit.h"
#include "graph/device.h"

namespace nybble::placement {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kMostDeaths = 3;

struct HeldMarkers {
  std::mutex mutex;
  std::set<fs::path> paths;
};

// Never destroyed, since a compile may end while the process exits.
HeldMarkers& held_markers() { return permanent<HeldMarkers>(); }

void remove_held_markers() {
  HeldMarkers& held = held_markers();
  // After a fork, the thread that holds the mutex may be gone.
  const std::unique_lock lock(held.mutex, std::try_to_lock);
  if (!lock) return;
  std::error_code ignored;
  for (const fs::path& path : held.paths) fs::remove(path, ignored);
}

}  // namespace

CompileMarker::CompileMarker(fs::path path) : path_(std::move(path)), lock_(path_) {
  try {
    if (path_.empty() || !lock_.try_lock()) return;
    GrowingFile(path_).append("x");
  } catch (const Error&) {
    return;
  }
  [[maybe_unused]] static const bool kRemovedAtExit = call_at_any_exit(remove_held_markers);
  const std::scoped_lock lock(held_markers().mutex);
  held_markers().paths.insert(path_);
  held_ = true;
}

CompileMarker::~CompileMarker() {
  if (!held_) return;
  const std::scoped_lock lock(held_markers().mutex);
  held_markers().paths.erase(path_);
  std::error_code ignored;
  fs::remove(path_, ignored);
}

bool keeps_crashing(const fs::path& marker) {
  std::error_code error;
  const std::uintmax_t attempts = fs::file_size(marker, error);
  if (error || attempts < kMostDeaths) return false;
  try {
    return FileLock(marker).try_lock();  // or the last attempt is still running
  } catch (const Error&) {
    return true;
  }
}

}  // namespace nybble::placement
