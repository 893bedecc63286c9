#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <system_error>

namespace nybble {

// A folder that appears whole or not at all. Its files are written to a hidden sibling, which
// commit() puts in the target's place in one step. Until then the target is untouched: the
// destructor removes the sibling and, after a kill, so does the next StagedFolder beside it.
class StagedFolder {
 public:
  // Makes the target's parents. A link is followed to the folder that it names.
  explicit StagedFolder(const std::filesystem::path& target);
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  const std::filesystem::path& path() const { return staging_; }  // the hidden sibling

  // Ends the previous file and starts the one at the relative path `name`.
  void begin_file(const std::filesystem::path& name);
  void write(std::span<const std::byte> bytes);

  // Flushes everything to the disk, then replaces the target. Whatever that held is deleted.
  void commit();

 private:
  void end_file();
  void replace_target();
  void check(std::error_code error) const;

  std::filesystem::path target_;
  std::filesystem::path staging_;
  std::filesystem::path file_name_;
  int lock_ = -1;  // on the staging folder: tells others that it is in use
  int file_ = -1;
  std::size_t file_bytes_ = 0;
};

}  // namespace nybble
