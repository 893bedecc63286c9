#pragma once

#include <string_view>

#include "grammar/automaton.h"

namespace nybble::text::schema {

// The texts that have a match of `pattern` somewhere. See parse_regex().
Automaton compile_regex(std::string_view pattern, std::string_view name, Budget& budget);

}  // namespace nybble::text::schema
