#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace nybble::text {

struct Tool {
  std::string name;
  nlohmann::ordered_json parameters;  // a schema, not yet checked
  bool strict = false;                // no call of it may break that schema
};

// Request::tools: a list of {"type": "function", "function": F}, or of the Fs themselves.
std::vector<Tool> parse_tools(std::string_view text);

// The rest tell what a tool's schema says about its arguments. A malformed schema says nothing.

// Whether the schema names this argument, or names none at all.
bool expects_argument(const Tool& tool, std::string_view key);

bool takes_string(const Tool& tool, std::string_view key);

// An argument that is written bare, as JSON. The schema tells "12" from 12.
std::string bare_argument_json(const Tool& tool, std::string_view key, std::string_view text);

// Each takes JSON text: one argument's value, or the object of all arguments.
bool argument_fits(const Tool& tool, std::string_view key, std::string_view value);
bool arguments_fit(const Tool& tool, std::string_view arguments);

}  // namespace nybble::text
