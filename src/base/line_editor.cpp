#include "base/line_editor.h"

#include <cstdio>
#include <utility>

#include "base/error.h"
#include "base/terminal.h"
#include "base/terminal_system.h"

namespace nybble {
namespace {

constexpr std::size_t kMaxLineBytes = std::size_t{16} << 20;  // some four million tokens

std::optional<std::string> read_plain_line() {
  std::string line;
  for (int byte = std::getchar(); byte != EOF; byte = std::getchar()) {
    line += static_cast<char>(byte);
    if (byte == '\n') return line;
    if (line.size() > kMaxLineBytes) {
      fail(ErrorKind::invalid_argument,
           "a line of standard input is longer than the limit of {} MB", kMaxLineBytes >> 20);
    }
  }
  std::clearerr(stdin);
  if (line.empty()) return std::nullopt;
  return line;
}

}  // namespace

LineEditor::LineEditor() {
  if (is_terminal(StandardStream::input)) read_terminal_ = edit_terminal_lines();
}

InputLine LineEditor::read(std::string prompt) {
  take_interrupt();  // one from before the prompt was not meant for this line
  std::optional<std::string> line =
      read_terminal_ ? read_terminal_(std::move(prompt)) : read_plain_line();
  if (take_interrupt()) return {.kind = InputLine::Kind::interrupted};
  if (!line) return {.kind = InputLine::Kind::end};
  if (line->ends_with('\n')) line->pop_back();
  if (line->ends_with('\r')) line->pop_back();
  return {.kind = InputLine::Kind::text, .text = std::move(*line)};
}

}  // namespace nybble
