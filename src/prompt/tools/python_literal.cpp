#include "prompt/tools/python_literal.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/json.h"
#include "base/unicode.h"
#include "prompt/tools/call_format.h"

namespace nybble::text {
namespace {

// The parser would skip a byte order mark, and stop at a NUL.
bool is_json_text(std::string_view text) {
  return !text.starts_with('\xEF') && text.find('\0') == std::string_view::npos &&
         nlohmann::json::accept(text);
}

// Reads what follows a backslash. False if it is no character.
bool read_python_escape(std::string_view& rest, std::string& out) {
  constexpr std::string_view kLetters = R"(\'"abfnrtv)";
  if (rest.empty()) return false;
  const char letter = rest.front();
  rest.remove_prefix(1);
  const std::size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  if (digits == 0) {
    const std::size_t which = kLetters.find(letter);
    if (which == std::string_view::npos) out += '\\';
    out += which == std::string_view::npos ? letter : "\\'\"\a\b\f\n\r\t\v"[which];
    return letter < '0' || letter > '7';  // octal escapes are not read
  }
  std::uint32_t code = 0;
  if (rest.size() < digits ||
      std::from_chars(rest.data(), rest.data() + digits, code, 16).ptr != rest.data() + digits ||
      !is_character(code)) {
    return false;
  }
  rest.remove_prefix(digits);
  append_utf8(out, code);
  return true;
}

// Reads what follows an opening quote.
std::optional<std::string> read_python_string(std::string_view& rest, char quote) {
  std::string text;
  while (!rest.empty()) {
    const char c = rest.front();
    rest.remove_prefix(1);
    if (c == quote) return text;
    if (c != '\\') {
      text += c;
    } else if (!read_python_escape(rest, text)) {
      break;
    }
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
