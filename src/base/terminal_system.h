#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>

// What each system must implement for terminal.h and line_editor.h, and what it may call.
namespace nybble {

// Notes Ctrl-C if an InterruptGuard is alive, and says whether one is. Safe in a signal handler.
bool note_interrupt();

// Waits for some of standard input. 0 at its end; throws if it cannot be read.
std::size_t read_some_input(std::span<char> block);

// A function that prompts on the terminal and gives the edited line; nothing at the end of the
// input, or once Ctrl-C has been noted.
std::function<std::optional<std::string>(std::string prompt)> edit_terminal_lines();

}  // namespace nybble
