#pragma once

#include <climits>
#include <cstdint>
#include <string_view>
#include <vector>

#include "grammar/character_sets.h"

namespace nybble::text::schema {

struct RegexTerm {
  enum class Kind : std::uint8_t {
    characters,
    sequence,
    choice,
    repeat,
    start,
    end,
    ahead,
    behind
  };

  Kind kind = Kind::sequence;
  CharacterRanges characters;
  std::vector<RegexTerm> parts;
  int least = 0;
  int most = INT_MAX;    // no bound
  bool negated = false;  // of a look-ahead or a look-behind
};

// ECMAScript's syntax, as JSON Schema asks, with the inline flags and the anchors that patterns
// from Python and Rust have. `name` is for errors, which name what no automaton can match, such as
// a back reference.
RegexTerm parse_regex(std::string_view pattern, std::string_view name, Budget& budget);

}  // namespace nybble::text::schema
