#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/durable_file.h"

namespace nybble::openvino {

// A folder for OpenVINO's cached files of one compiled graph. OpenVINO does not write them
// atomically or verify them, so an entry is valid only while it matches the checksums that are
// written after them.
class CacheEntry {
 public:
  // `key` is all that the compiled graph depends on.
  CacheEntry(const std::filesystem::path& cache_folder, std::string_view key);

  const std::filesystem::path& folder() const { return folder_; }

  // Whether a compile was finished here. Checks nothing.
  bool exists() const;

  // Locks the entry against other processes, calling `while_waiting` until they release it. Returns
  // whether it is valid, and empties it if not. Throws ErrorKind::io.
  bool open(const std::function<void()>& while_waiting);

  // After the compile. Returns whether OpenVINO found all that it needed here, and so wrote
  // nothing. Throws ErrorKind::io.
  bool close();

  // Deletes the entries that nobody has used for a month: an old driver's, or a deleted model's.
  static void prune(
      const std::filesystem::path& cache_folder,
      std::filesystem::file_time_type now = std::filesystem::file_time_type::clock::now());

 private:
  using Stamps = std::map<std::filesystem::path, std::filesystem::file_time_type>;

  Stamps stamps() const;
  std::string checksums() const;

  std::filesystem::path folder_;
  FileLock lock_;
  Stamps opened_;
};

}  // namespace nybble::openvino
