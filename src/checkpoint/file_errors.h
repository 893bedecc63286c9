#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "nybble/error.h"

// What every reader of weights says about a file that did not arrive whole.
namespace nybble {

[[noreturn]] void fail_as_damaged(std::string_view file, std::string_view cause);

// Throws CutShort, which a reader that has only the start of a file can catch.
struct CutShort : Error {
  using Error::Error;
};
[[noreturn]] void fail_as_short(std::string_view file, std::size_t size, std::size_t needed);

// For a file that does not begin as `format` does. Names what often stands in for one.
[[noreturn]] void fail_as_foreign(std::string_view file, std::span<const std::byte> bytes,
                                  std::string_view format);

}  // namespace nybble
