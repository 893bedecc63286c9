#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar/automaton.h"

// The sets of characters that a pattern can name.
namespace nybble::text::schema {

using CharacterRanges = std::vector<std::pair<char32_t, char32_t>>;  // ascending and disjoint

// Sorts and merges ranges that come in any order.
CharacterRanges merged(CharacterRanges ranges);

bool contains(const CharacterRanges& ranges, char32_t character);

CharacterRanges all_but(const CharacterRanges& ranges);

// Adds the upper and lower case of each character.
CharacterRanges in_any_case(CharacterRanges ranges, Budget& budget);

// \d, \w or \s, by its letter.
CharacterRanges named_class(char32_t letter);

// \p{name}: a general category or a script. Unset for any other name.
std::optional<CharacterRanges> unicode_property(std::string_view name);

}  // namespace nybble::text::schema
