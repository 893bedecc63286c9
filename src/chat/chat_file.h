#pragma once

#include <cstddef>
#include <filesystem>
#include <stop_token>
#include <string_view>
#include <vector>

#include "base/durable_file.h"
#include "base/mapped_file.h"

// The container of a saved chat: a version, and pieces that each have a checksum. See
// docs/reference/saved-format.md.
namespace nybble {

// False if there is no file, or an empty one. Throws if it is something other than a saved chat.
bool is_saved_chat(const std::filesystem::path& file);

class ChatFileWriter {
 public:
  // Throws if `target` is something other than a saved chat. It is untouched until commit().
  explicit ChatFileWriter(const std::filesystem::path& target);
  ChatFileWriter(const ChatFileWriter&) = delete;
  ChatFileWriter& operator=(const ChatFileWriter&) = delete;
  ~ChatFileWriter();

  void add(std::string_view piece);
  void commit();

 private:
  void write_size(std::uint64_t size);

  std::filesystem::path target_;
  bool replaces_;
  GrowingFile draft_;
  bool begun_ = false;  // not in the constructor, whose failure would leave the draft behind
  bool committed_ = false;
};

// Throws unless the file is whole, and every piece that is read has its checksum.
class ChatFileReader {
 public:
  explicit ChatFileReader(const std::filesystem::path& path);

  // The next piece. Only the latest stays in resident memory. Throws after the last.
  std::string_view next();

  // Checks the pieces that are still to be read, so that next() only copies.
  void check_rest(const std::stop_token& stop);

  [[noreturn]] void fail_damaged(std::string_view fault) const;

 private:
  void check_next();

  MappedFile file_;
  std::vector<std::string_view> pieces_;
  std::size_t checked_ = 0;
  std::size_t read_ = 0;
};

}  // namespace nybble
