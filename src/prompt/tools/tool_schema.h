#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "prompt/tools/tool_list.h"

// What a tool's schema says about its arguments. A malformed schema says nothing.
namespace nybble::text {

// Whether the schema names this argument, or names none at all.
bool expects_argument(const Tool& tool, std::string_view key);

bool takes_string(const Tool& tool, std::string_view key);

// An argument that is written bare, as JSON. The schema tells "12" from 12.
std::string bare_argument_json(const Tool& tool, std::string_view key, std::string_view text);

// Each takes JSON text: one argument's value, or the object of all arguments.
bool argument_fits(const Tool& tool, std::string_view key, std::string_view value);
bool arguments_fit(const Tool& tool, std::string_view arguments);

}  // namespace nybble::text
