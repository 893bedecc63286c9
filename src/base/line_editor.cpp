#include "base/line_editor.h"

#include <utility>

#include "base/terminal.h"
#include "base/terminal_system.h"

namespace nybble {

LineEditor::LineEditor() : piped_(read_some_input, "standard input") {
  if (is_terminal(StandardStream::input)) read_terminal_ = edit_terminal_lines();
}

InputLine LineEditor::read(std::string prompt) {
  take_interrupt();  // one from before the prompt was not meant for this line
  std::optional<std::string> line =
      read_terminal_ ? read_terminal_(std::move(prompt)) : piped_.next();
  if (take_interrupt()) return {.kind = InputLine::Kind::interrupted};
  if (!line) return {.kind = InputLine::Kind::end};
  if (line->ends_with('\n')) line->pop_back();
  if (line->ends_with('\r')) line->pop_back();
  return {.kind = InputLine::Kind::text, .text = std::move(*line)};
}

}  // namespace nybble
