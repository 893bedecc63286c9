#include "prompt/tools/python_literal.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/json.h"
#include "jinja/lexer.h"
#include "prompt/tools/call_format.h"

namespace nybble::text {
namespace {

// The parser would skip a byte order mark, and stop at a NUL.
bool is_json_text(std::string_view text) {
  return !text.starts_with('\xEF') && text.find('\0') == std::string_view::npos &&
         nlohmann::json::accept(text);
}

// Reads what follows an opening quote.
std::optional<std::string> read_python_string(std::string_view& rest, char quote) {
  std::string text;
  for (std::size_t at = 0; at < rest.size();) {
    const char c = rest[at++];
    if (c == quote) {
      rest.remove_prefix(at);
      return text;
    }
    if (c != '\\') {
      text += c;
      continue;
    }
    if (at == rest.size() || (rest[at] >= '0' && rest[at] <= '7')) break;  // octal is not read
    at = jinja::append_escape(rest, at, text);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> literal_as_json(std::string_view text) {
  using Spelling = std::pair<std::string_view, std::string_view>;
  constexpr auto kSpellings = std::to_array<Spelling>(
      {{"True", "true"}, {"False", "false"}, {"None", "null"}, {"(", "["}, {")", "]"}});
  if (is_json_text(text)) return std::string(text);
  std::string json;
  while (!text.empty()) {
    const char c = text.front();
    if (c == '\'' || c == '"') {
      text.remove_prefix(1);
      const std::optional<std::string> string = read_python_string(text, c);
      if (!string) return std::nullopt;
      json += dump_json(*string);
      continue;
    }
    if (c == ']' || c == '}' || c == ')') {  // a comma may follow the last item
      const std::size_t last = json.find_last_not_of(kBlanks);
      if (last != std::string::npos && json[last] == ',') json.resize(last);
    }
    const auto known = std::ranges::find_if(
        kSpellings, [&](const Spelling& each) { return text.starts_with(each.first); });
    json += known != kSpellings.end() ? known->second : text.substr(0, 1);
    text.remove_prefix(known != kSpellings.end() ? known->first.size() : 1);
  }
  return is_json_text(json) ? std::optional(json) : std::nullopt;
}

}  // namespace nybble::text
