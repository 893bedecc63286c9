#include "prompt/tools/tool_list.h"

#include <utility>

#include "base/error.h"
#include "grammar/document.h"

namespace nybble::text {

std::vector<Tool> parse_tools(std::string_view text) {
  using schema::Json;
  Json list = schema::parse_request_json(text, "tools");
  if (!list.is_array()) fail(ErrorKind::invalid_argument, "tools must be a list");
  std::vector<Tool> tools;
  for (Json& item : list) {
    Json& function = item.contains("function") ? item["function"] : item;
    if (!function.contains("name") || !function["name"].is_string() ||
        function["name"].get_ref<const std::string&>().empty()) {
      fail(ErrorKind::invalid_argument, "tools[{}] must be a function with a name", tools.size());
    }
    Tool tool{.name = function["name"].get<std::string>()};
    const Json strict = function.value("strict", item.value("strict", Json()));
    if (!strict.is_null() && !strict.is_boolean()) {
      fail(ErrorKind::invalid_argument, "strict in tools[{}] must be true or false", tools.size());
    }
    tool.strict = strict == true;
    tool.parameters = std::move(function["parameters"]);
    if (tool.parameters.is_null()) tool.parameters["properties"] = Json::object();
    tools.push_back(std::move(tool));
  }
  return tools;
}

}  // namespace nybble::text
