#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/plain_text.h"

namespace nybble {

struct InputLine {
  enum class Kind : std::uint8_t { text, interrupted, end };

  Kind kind = Kind::end;
  std::string text;  // without the line's end
};

// Reads standard input by lines. On a terminal it prompts on standard error and gives UTF-8 editing
// and a history, which is never saved. Ctrl-C abandons the line if an InterruptGuard is alive.
class LineEditor {
 public:
  LineEditor();

  InputLine read(std::string prompt);

 private:
  // Null if the input is a file or a pipe.
  std::function<std::optional<std::string>(std::string)> read_terminal_;
  LineReader piped_;
};

}  // namespace nybble
