#pragma once

#include <functional>

namespace nybble::cli {

// What the command line asks for, ready to be called. Throws UsageError.
std::function<void()> parse_arguments(int count, const char* const* words);

}  // namespace nybble::cli
