#include "prompt/tools/tool.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "grammar/validation.h"
#include "prompt/tools/call_format.h"
#include "prompt/tools/python_literal.h"

namespace nybble::text {
namespace {

using schema::Document;
using schema::Shape;

// What `question(document)` answers, or `otherwise` if the schema or the value cannot be read.
template <typename Question>
bool ask_schema(const Tool& tool, bool otherwise, const Question& question) try {
  schema::Budget budget(tool.name);
  Document document(tool.parameters, tool.name, budget, /*lenient=*/true);
  return question(document);
} catch (const Error&) {
  return otherwise;
}

// Whether `test(schemas, document)` holds for the argument's schemas in any branch of the tool's.
template <typename Test>
bool holds_for_argument(const Tool& tool, std::string_view key, const Test& test) {
  return ask_schema(tool, true, [&](Document& document) {
    return std::ranges::any_of(shapes_of({&tool.parameters}, document), [&](const Shape& whole) {
      return test(whole.property(std::string(key), document), document);
    });
  });
}

}  // namespace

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

bool expects_argument(const Tool& tool, std::string_view key) {
  return ask_schema(tool, true, [&](Document& document) {
    return std::ranges::any_of(shapes_of({&tool.parameters}, document), [&](const Shape& whole) {
      return whole.names.empty() || std::ranges::count(whole.names, key) > 0;
    });
  });
}

bool takes_string(const Tool& tool, std::string_view key) {
  return holds_for_argument(tool, key, [](const schema::Schemas& schemas, Document& document) {
    return std::ranges::any_of(shapes_of(schemas, document), [](const Shape& shape) {
      if (!shape.values) return (shape.written_types() & schema::kString) != 0;
      return std::ranges::any_of(*shape.values, &schema::Json::is_string);
    });
  });
}

std::string bare_argument_json(const Tool& tool, std::string_view key, std::string_view text) {
  const std::string_view trimmed = without_blanks(text);
  const std::optional<std::string> value = literal_as_json(trimmed);
  if (!value) return dump_json(text);
  // Quotes and round brackets are a part of a string, wherever a string will do.
  const bool may_be_value = !value->starts_with('"') && !trimmed.starts_with('(');
  const bool is_value =
      !takes_string(tool, key) || (may_be_value && argument_fits(tool, key, *value));
  return is_value ? *value : dump_json(text);
}

bool argument_fits(const Tool& tool, std::string_view key, std::string_view value) {
  return holds_for_argument(tool, key, [&](const schema::Schemas& schemas, Document& document) {
    return admits(schemas, parse_exact_json(value, key), document);
  });
}

bool arguments_fit(const Tool& tool, std::string_view arguments) {
  return ask_schema(tool, false, [&](Document& document) {
    return admits({&tool.parameters}, parse_exact_json(arguments, tool.name), document);
  });
}

}  // namespace nybble::text
