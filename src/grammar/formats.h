#pragma once

#include <string>
#include <string_view>

namespace nybble::text::schema {

// A `format` of JSON Schema, approximated by a stricter and a looser regular expression.
struct Format {
  std::string written;  // every match has the format
  std::string outline;  // everything that has the format matches
};

// Null for a format that is not enforced.
const Format* find_format(std::string_view name);

}  // namespace nybble::text::schema
