#include "prompt/tools/tool_schema.h"

#include <algorithm>
#include <optional>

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
