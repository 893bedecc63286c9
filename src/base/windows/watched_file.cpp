#include "base/watched_file.h"

#include "base/error.h"
#include "base/paths.h"
#include "base/windows/win32.h"

namespace nybble {

// Windows lets nobody cut a mapped file short, but it may be written to. The file is not kept open,
// since its folder could then not be renamed.
struct WatchedFile::State {
  std::filesystem::path path;
  BY_HANDLE_FILE_INFORMATION mapped{};
};

WatchedFile::WatchedFile(const MappedFile& mapped, OpenFile opened)
    : state_(std::make_unique<State>()) {
  std::error_code error;
  state_->path = absolute_path(mapped.path(), error);
  if (!error && !GetFileInformationByHandle(opened, &state_->mapped)) error = win32::last_error();
  if (error) fail(ErrorKind::io, "cannot read {}: {}", mapped.path().string(), error.message());
}

WatchedFile::~WatchedFile() = default;

bool WatchedFile::changed() const {
  std::error_code error;
  const win32::Handle file = win32::open(state_->path, FILE_READ_ATTRIBUTES, error);
  BY_HANDLE_FILE_INFORMATION now{};
  if (error || !GetFileInformationByHandle(file.get(), &now)) return false;
  const BY_HANDLE_FILE_INFORMATION& mapped = state_->mapped;
  const bool same_file = now.dwVolumeSerialNumber == mapped.dwVolumeSerialNumber &&
                         now.nFileIndexHigh == mapped.nFileIndexHigh &&
                         now.nFileIndexLow == mapped.nFileIndexLow;
  return same_file && CompareFileTime(&now.ftLastWriteTime, &mapped.ftLastWriteTime) != 0;
}

}  // namespace nybble
