#include "text_input.h"

#include <fmt/core.h>

#include <chrono>
#include <future>

#include "base/plain_text.h"
#include "base/terminal.h"
#include "base/text_file.h"
#include "console/console.h"

namespace nybble::cli {

std::string read_input_bytes(std::string_view advice) {
  if (is_terminal(StandardStream::input)) return read_input();
  std::future<std::string> bytes = std::async(std::launch::async, read_input);
  if (bytes.wait_for(std::chrono::seconds(1)) == std::future_status::timeout) {
    note(fmt::format("waiting for the end of standard input{}", advice));
  }
  return bytes.get();
}

std::string read_input_text() { return plain_text(read_input_bytes(), "standard input"); }

std::string read_file_text(const std::filesystem::path& file) {
  return plain_text(read_bytes(file, kMaxTextFileBytes, "a text file"), file.string());
}

std::string read_piped_text() {
  if (is_terminal(StandardStream::input)) return "";
  std::string text =
      plain_text(read_input_bytes("; to go on without it, give --no-stdin"), "standard input");
  if (text.find_first_not_of(" \t\n") == std::string::npos) text.clear();
  return text;
}

std::string argument_text(std::string_view word) {
  if (word.ends_with('\r')) word.remove_suffix(1);  // the shell took only the \n of the last \r\n
  return without_file_marks(word);
}

}  // namespace nybble::cli
