#include "checkpoint/file_errors.h"

#include "base/error.h"
#include "checkpoint/cursor.h"

namespace nybble {

void fail_as_damaged(std::string_view file, std::string_view cause) {
  fail(ErrorKind::bad_file, "{} is damaged: {}; download or copy it again", file, cause);
}

void fail_as_short(std::string_view file, std::size_t size, std::size_t needed) {
  throw CutShort(ErrorKind::bad_file,
                 fmt::format("{} is cut short: it has {} bytes and needs at least {}; download or "
                             "copy it again",
                             file, size, needed));
}

void fail_as_foreign(std::string_view file, std::span<const std::byte> bytes,
                     std::string_view format) {
  const std::string_view text = as_text(bytes);
  if (text.starts_with("version https://git-lfs")) {
    fail(ErrorKind::bad_file,
         "{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", file);
  }
  fail(ErrorKind::bad_file, "{} is not a {} file{}; download or copy it again", file, format,
       text.starts_with('<') ? " but a web page" : "");
}

}  // namespace nybble
