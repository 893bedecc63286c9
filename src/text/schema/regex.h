#pragma once

#include <string>
#include <string_view>

#include "text/schema/automaton.h"

namespace nybble::text::schema {

// The texts that have a match of `pattern` somewhere. See parse_regex().
Automaton compile_regex(std::string_view pattern, std::string_view name, Budget& budget);

// A pattern whose matches all have this `format` of JSON Schema; empty for any other name.
std::string format_pattern(std::string_view format);

}  // namespace nybble::text::schema
