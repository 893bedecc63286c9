#include "jinja/printing.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "jinja/numbers.h"
#include "jinja/strings.h"

namespace nybble::text::jinja {
namespace {

// The escapes that Python and JSON share; empty for any other character.
std::string common_escape(char32_t code, char quote) {
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : "";
}

void append_string_repr(Text& out, const Text& text) {
  const std::string_view bytes = text.view();
  const bool has_only_single = bytes.find('\'') != kNotFound && bytes.find('"') == kNotFound;
  const std::string_view quote = has_only_single ? "\"" : "'";
  out.append(quote);
  append_rewritten(out, text, [&](char32_t code) {
    std::string escape = common_escape(code, quote[0]);
    if (!escape.empty() || is_printable(code)) return escape;
    const std::uint32_t number = code;
    if (code < 0x100) return fmt::format("\\x{:02x}", number);
    return code < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
  });
  out.append(quote);
}

void append_items_repr(Text& out, const Value& value) {
  const bool is_tuple = value.is(Type::tuple);
  const bool is_view = !is_tuple && !value.is(Type::list);
  if (is_view) out.append(value.type_name()).append("(");
  out.append(is_tuple ? "(" : "[");
  std::string_view separator;
  for (const Value& item : value.items()) {
    append_repr(out.append(std::exchange(separator, ", ")), item);
  }
  if (is_tuple && value.length() == 1) out.append(",");
  out.append(is_tuple ? ")" : "]").append(is_view ? ")" : "");
}

void append_dict_repr(Text& out, const Value& value) {
  out.append("{");
  std::string_view separator;
  for (const auto& [key, item] : value.entries()) {
    append_repr(out.append(std::exchange(separator, ", ")), key);
    append_repr(out.append(": "), item);
  }
  out.append("}");
}

void append_json_string(Text& out, const Text& text, bool ensure_ascii) {
  out.append("\"");
  append_rewritten(out, text, [&](char32_t character) -> std::string {
    std::string escape = common_escape(character, '"');
    const std::uint32_t code = character;
    if (!escape.empty() || (code >= 0x20 && (code < 0x7F || !ensure_ascii))) return escape;
    if (code == '\b') return "\\b";
    if (code == '\f') return "\\f";
    if (code < 0x10000) return fmt::format("\\u{:04x}", code);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10),
                       0xDC00 + (code & 0x3FF));
  });
  out.append("\"");
}

void append_json_scalar(Text& out, const Value& value) {
  if (value.is(Type::none)) {
    out.append("null");
  } else if (value.is(Type::boolean)) {
    out.append(value.truthy() ? "true" : "false");
  } else if (!value.is_number()) {
    value.reject_as("something that JSON can hold");
  } else if (std::isnan(value.as_real())) {
    out.append("NaN");
  } else if (std::isinf(value.as_real())) {
    out.append(value.as_real() < 0 ? "-Infinity" : "Infinity");
  } else {
    append_repr(out, value);
  }
}

// What precedes the item at `index` of a list or dict, or with index 0, its closing bracket.
void append_json_gap(Text& out, const JsonStyle& style, std::size_t level, std::size_t index) {
  if (index > 0) out.append(style.item_separator);
  if (style.indent) out.append("\n").repeat(*style.indent, level);
}

void append_json_dict(Text& out, const Value& dict, const JsonStyle& style, std::size_t level) {
  const Entries& entries = dict.entries();
  Items keys;
  if (style.sort_keys) keys = dict.iterate().items();
  const std::vector<std::size_t> order = sorted_order(keys, false);
  out.append("{");
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto& [key, item] = entries[style.sort_keys ? order[i] : i];
    append_json_gap(out, style, level + 1, i);
    if (key.is_string()) {
      append_json_string(out, key.text(), style.ensure_ascii);
    } else {
      append_json_scalar(out.append("\""), key);
      out.append("\"");
    }
    append_json(out.append(style.key_separator), item, style, level + 1);
  }
  if (!entries.empty()) append_json_gap(out, style, level, 0);
  out.append("}");
}

}  // namespace

void append_str(Text& out, const Value& value) {
  if (value.is_string()) {
    out.append(value.text());
  } else if (!value.is(Type::undefined)) {
    append_repr(out, value);
  }
}

void append_repr(Text& out, const Value& value) {
  switch (value.type()) {
    case Type::undefined:
      out.append("Undefined");
      break;
    case Type::none:
      out.append("None");
      break;
    case Type::boolean:
      out.append(value.truthy() ? "True" : "False");
      break;
    case Type::integer:
      out.append(std::to_string(value.as_integer()));
      break;
    case Type::wide_integer:
      out.append(value.wide_digits());
      break;
    case Type::real:
      out.append(real_text(value.as_real()));
      break;
    case Type::string:
      append_string_repr(out, value.text());
      break;
    case Type::markup:
      append_string_repr(out.append("Markup("), value.text());
      out.append(")");
      break;
    case Type::list:
    case Type::tuple:
    case Type::keys:
    case Type::values:
    case Type::pairs:
      append_items_repr(out, value);
      break;
    case Type::dict:
      append_dict_repr(out, value);
      break;
    default:  // Python would print an address, or something else of no use in a prompt.
      refuse("printing a {}", value.type_name());
  }
}

Value to_string(const Value& value) {
  if (value.is_string()) return value;
  Text text;
  append_str(text, value);
  return Value::string(std::move(text));
}

Value escape_html(const Value& value) {
  if (value.is(Type::markup)) return value;
  Text out;
  append_rewritten(out, to_string(value).text(), [](char32_t code) -> std::string_view {
    if (code == '&') return "&amp;";
    if (code == '<') return "&lt;";
    if (code == '>') return "&gt;";
    if (code == '"') return "&#34;";
    return code == '\'' ? "&#39;" : "";
  });
  return Value::string(std::move(out), Type::markup);
}

void append_json(Text& out, const Value& value, const JsonStyle& style, std::size_t level) {
  if (value.is_string()) {
    append_json_string(out, value.text(), style.ensure_ascii);
  } else if (value.is(Type::dict)) {
    append_json_dict(out, value, style, level);
  } else if (value.is(Type::list) || value.is(Type::tuple)) {
    out.append("[");
    for (std::size_t i = 0; i < value.length(); ++i) {
      append_json_gap(out, style, level + 1, i);
      append_json(out, value.items()[i], style, level + 1);
    }
    if (value.truthy()) append_json_gap(out, style, level, 0);
    out.append("]");
  } else {
    append_json_scalar(out, value);
  }
}

}  // namespace nybble::text::jinja
