#include "chat_saving.h"

#include <fmt/core.h>

#include "base/error.h"
#include "base/paths.h"

namespace nybble::cli {

void require_no_other_chat(const std::filesystem::path& file, const Conversation& conversation) {
  if (!holds_another_chat(file, conversation)) return;
  fail(ErrorKind::invalid_argument,
       "{0} holds another conversation, so it is left alone; go on with that one by --resume {0}, "
       "choose another name, or delete the file",
       file.string());
}

std::filesystem::path place_for_chat(const std::filesystem::path& file,
                                     const std::filesystem::path& named,
                                     const Conversation& conversation) {
  if (!holds_another_chat(file, conversation)) return file;
  for (int number = 2;; ++number) {
    std::filesystem::path next = named.parent_path() / named.stem();
    next += fmt::format("-{}", number);
    next += named.extension();
    if (!is_present(next)) return next;
  }
}

}  // namespace nybble::cli
