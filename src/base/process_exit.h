#pragma once

// std::quick_exit and its handlers, which the C library of MinGW lacks.
namespace nybble {

// Has `handler` called by exit() and by exit_at_once().
bool call_at_any_exit(void (*handler)());

// Ends the process without destroying static objects, which other threads may be using.
[[noreturn]] void exit_at_once(int status);

}  // namespace nybble
