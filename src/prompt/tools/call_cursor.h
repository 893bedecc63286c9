#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "prompt/tools/tool.h"

namespace nybble::text {

// A place in a reply that may not be whole yet. Each step says whether it matched, and sets
// `starved` if more text could have changed that.
struct CallCursor {
  bool sees(std::string_view word);
  bool take(std::string_view word);
  bool at_end();
  void skip_blanks();
  // take(), after white space.
  bool skip_to(std::string_view word);
  // The text before the next `end`, which is taken too.
  std::optional<std::string_view> until(std::string_view end);
  // The tool with the longest name that stands here, or null.
  const Tool* take_name(std::span<const Tool> tools);
  // After white space, one JSON value or Python literal, as JSON.
  std::optional<std::string> take_value();
  // Whether the results so far must be discarded until more text has come.
  bool waits() const { return starved && !ended; }

  std::string_view text;
  bool ended = false;  // `text` is all there is
  std::size_t at = 0;
  bool starved = false;
};

}  // namespace nybble::text
