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

}  // namespace nybble::text
