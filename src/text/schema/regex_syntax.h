#pragma once

#include <climits>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace nybble::text::schema {

using CharacterRanges = std::vector<std::pair<char32_t, char32_t>>;  // ascending and disjoint

struct RegexTerm {
  enum class Kind : std::uint8_t { characters, sequence, choice, repeat, start, end };

  Kind kind = Kind::sequence;
  CharacterRanges characters;
  std::vector<RegexTerm> parts;
  int least = 0;
  int most = INT_MAX;  // no bound
};

struct Regex {
  RegexTerm body;
  // Look-aheads at the start of the text, each with its own ^.
  std::vector<RegexTerm> required;
  std::vector<RegexTerm> forbidden;
};

// ECMAScript's syntax, as JSON Schema asks. `name` is for errors, which name what no automaton can
// match: back references, word boundaries, and look-arounds other than those right after a first ^.
Regex parse_regex(std::string_view pattern, std::string_view name);

}  // namespace nybble::text::schema
