#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace nybble::text {

// `text` if it is JSON. If it is a Python literal such as ['x', True], as some templates print
// earlier calls and so some models write new ones, the same value as JSON. Numbers stay as written.
std::optional<std::string> literal_as_json(std::string_view text);

}  // namespace nybble::text
