#pragma once

#include <optional>

#include "jinja/value.h"

namespace nybble::text::jinja {

// Python's str() and repr(). Brackets, quotation marks, numbers and the like are never quoted.
void append_str(Text& out, const Value& value);
void append_repr(Text& out, const Value& value);
Value to_string(const Value& value);

// The `escape` filter.
Value escape_html(const Value& value);

// The options of Python's json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator;
  Text key_separator;
};

void append_json(Text& out, const Value& value, const JsonStyle& style, std::size_t level = 0);

}  // namespace nybble::text::jinja
