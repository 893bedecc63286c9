#include "prompt/tools/call_cursor.h"

#include <algorithm>
#include <utility>

#include "prompt/tools/call_format.h"
#include "prompt/tools/python_literal.h"

namespace nybble::text {
namespace {

bool is_among(char c, std::string_view characters) {
  return characters.find(c) != std::string_view::npos;
}

// From its opening quote.
bool skip_quoted(CallCursor& cursor) {
  const std::string_view text = cursor.text;
  const std::string_view quote = text.substr(cursor.at, 1);
  std::size_t& at = cursor.at;
  for (++at; at < text.size() && text[at] != quote[0]; at += text[at] == '\\' ? 2 : 1) {
    if (static_cast<unsigned char>(text[at]) < 0x20) return false;
  }
  at = std::min(at, text.size());
  return cursor.take(quote);
}

}  // namespace

bool CallCursor::sees(std::string_view word) {
  const std::string_view rest = text.substr(at);
  starved = starved || (rest.size() < word.size() && word.starts_with(rest));
  return rest.starts_with(word);
}

bool CallCursor::take(std::string_view word) {
  if (!sees(word)) return false;
  at += word.size();
  return true;
}

bool CallCursor::at_end() {
  starved = starved || at == text.size();
  return at == text.size();
}

void CallCursor::skip_blanks() { at = std::min(text.find_first_not_of(kBlanks, at), text.size()); }

bool CallCursor::skip_to(std::string_view word) {
  skip_blanks();
  return take(word);
}

std::optional<std::string_view> CallCursor::until(std::string_view end) {
  const std::size_t found = text.find(end, at);
  if (found == std::string_view::npos) {
    starved = true;
    return std::nullopt;
  }
  const std::size_t begin = std::exchange(at, found + end.size());
  return text.substr(begin, found - begin);
}

const Tool* CallCursor::take_name(std::span<const Tool> tools) {
  const Tool* found = nullptr;
  for (const Tool& tool : tools) {
    if (sees(tool.name) && (found == nullptr || tool.name.size() > found->name.size()))
      found = &tool;
  }
  if (found != nullptr) at += found->name.size();
  return found;
}

std::optional<std::string> CallCursor::take_value() {
  skip_blanks();
  const std::size_t begin = at;
  const auto value = [&] { return literal_as_json(text.substr(begin, at - begin)); };
  for (int depth = 0; !at_end();) {
    const char c = text[at];
    const bool in_scalar = is_among(c, "0123456789+-.EFNTaeflnorstu");
    if (depth == 0 && at > begin && !in_scalar) return value();
    if (c == '"' || c == '\'') {
      if (!skip_quoted(*this)) return std::nullopt;
    } else if (in_scalar || is_among(c, "{}[]():, \t\r\n")) {
      depth += is_among(c, "{[(") ? 1 : is_among(c, "}])") ? -1 : 0;
      ++at;
    } else {
      return std::nullopt;
    }
    if (depth <= 0 && !in_scalar) return value();
  }
  return std::nullopt;
}

}  // namespace nybble::text
