#include "jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>

namespace nybble::text::jinja {
namespace {

utf8proc_category_t category(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

bool is_cased(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LT;
}

bool is_line_end(char32_t code) {
  return (code >= 0x0A && code <= 0x0D) || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

bool starts_word(Case wanted, bool is_first, char32_t previous) {
  if (wanted == Case::title) return !is_cased(previous);
  if (wanted == Case::jinja_title && !is_first) {
    return is_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNotFound;
  }
  return is_first && wanted != Case::lower;
}

// Where the next piece ends and the one after it starts, searching `rest` from one side. Offsets
// are those of the gap between them; `begin` is kNotFound if there is none.
ByteRange find_gap(std::string_view rest, const Value& separator, Side from) {
  if (!separator.is(Type::none)) {
    const std::string_view part = separator.view();
    const std::size_t at = from == Side::left ? find(rest, part) : find_last(rest, part);
    return {.begin = at, .end = at + part.size()};
  }
  for (std::size_t at = 0; from == Side::left && at < rest.size();) {
    const std::size_t begin = at;
    if (is_space(next_character(rest, at))) return {.begin = begin, .end = skip_spaces(rest, at)};
  }
  for (std::size_t at = rest.size(); from == Side::right && at > 0;) {
    const std::size_t end = at;
    if (is_space(previous_character(rest, at))) {
      return {.begin = skip_spaces_backward(rest, at), .end = end};
    }
  }
  return {.begin = kNotFound};
}

}  // namespace

bool is_printable(char32_t code) {
  // The separators and the control, format and private characters come last.
  return code == ' ' ||
         (category(code) != UTF8PROC_CATEGORY_CN && category(code) < UTF8PROC_CATEGORY_ZS);
}

bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}

bool is_decimal(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }

bool has_case(std::string_view text, Case wanted) {
  Budget::spend(text.size());
  const auto only = wanted == Case::lower ? UTF8PROC_CATEGORY_LL : UTF8PROC_CATEGORY_LU;
  bool any = false;
  for (std::size_t at = 0; at < text.size();) {
    const char32_t code = next_character(text, at);
    if (is_cased(code) && category(code) != only) return false;
    any = any || is_cased(code);
  }
  return any;
}

Value change_case(const Text& text, Case wanted) {
  Text out;
  char32_t previous = 0;
  for (std::size_t at = 0; at < text.size();) {
    const bool quoted = text.quoted_at(at);
    const bool starts = starts_word(wanted, at == 0, previous);
    const bool raised = starts || wanted == Case::upper;
    const bool titled = starts && (wanted == Case::title || wanted == Case::capitalized);
    const char32_t code = next_character(text.view(), at);
    std::size_t ahead = at;
    if (raised && code == 0xDF) {  // sharp s
      out.append(titled ? "Ss" : "SS", quoted);
    } else if (!raised && code == 0x130) {  // I with a dot keeps it
      out.append("i", quoted).append_character(0x307, quoted);
    } else if (!raised && code == 0x3A3 && is_cased(previous) &&  // sigma at a word's end
               (at == text.size() || !is_cased(next_character(text.view(), ahead)))) {
      out.append_character(0x3C2, quoted);
    } else {
      auto* const map = titled ? utf8proc_totitle : raised ? utf8proc_toupper : utf8proc_tolower;
      out.append_character(static_cast<char32_t>(map(static_cast<utf8proc_int32_t>(code))), quoted);
    }
    previous = code;
  }
  return Value::string(std::move(out));
}

Value strip(const Text& text, const Value& characters, Side side) {
  const std::string_view bytes = text.view();
  const auto is_stripped = [&](char32_t code, std::size_t begin, std::size_t end) {
    Budget::spend();
    if (characters.is(Type::none)) return is_space(code);
    return find(characters.view(), bytes.substr(begin, end - begin)) != kNotFound;
  };
  std::size_t begin = 0;
  std::size_t end = bytes.size();
  for (std::size_t next = begin; side != Side::right && begin < end; begin = next) {
    const char32_t code = next_character(bytes, next);
    if (!is_stripped(code, begin, next)) break;
  }
  for (std::size_t next = end; side != Side::left && begin < end; end = next) {
    const char32_t code = previous_character(bytes, next);
    if (!is_stripped(code, next, end)) break;
  }
  return Value::string(text.slice(begin, end));
}

Value replace(const Text& text, std::string_view old, const Text& replacement, std::int64_t most) {
  Text out;
  std::size_t copied = 0;
  for (std::size_t at = 0; most != 0; most -= most > 0 ? 1 : 0) {
    at = find(text.view(), old, at);
    if (at == kNotFound) break;
    out.append(text, copied, at).append(replacement);
    at += old.size();
    copied = at;
    if (!old.empty()) continue;
    if (at == text.size()) break;
    next_character(text.view(), at);
  }
  out.append(text, copied, text.size());
  return Value::string(std::move(out));
}

Value split(const Text& text, const Value& separator, std::int64_t most, Side from) {
  const bool by_spaces = separator.is(Type::none);
  if (!by_spaces && separator.view().empty()) reject("cannot split by an empty separator");
  Budget::spend_on_bytes(text.size());
  std::size_t begin = 0;
  std::size_t end = text.size();
  if (by_spaces && from == Side::left) begin = skip_spaces(text.view(), 0);
  if (by_spaces && from == Side::right) end = skip_spaces_backward(text.view(), end);
  Items pieces;
  while (most < 0 || std::cmp_less(pieces.size(), most)) {
    const ByteRange gap = find_gap(text.view().substr(begin, end - begin), separator, from);
    if (gap.begin == kNotFound) break;
    if (from == Side::left) {
      pieces.push_back(Value::string(text.slice(begin, begin + gap.begin)));
      begin += gap.end;
    } else {
      pieces.push_back(Value::string(text.slice(begin + gap.end, end)));
      end = begin + gap.begin;
    }
  }
  if (!by_spaces || begin < end) pieces.push_back(Value::string(text.slice(begin, end)));
  if (from == Side::right) std::reverse(pieces.begin(), pieces.end());
  return Value::list(std::move(pieces));
}

Items split_lines(const Text& text, bool keep_ends) {
  Items lines;
  std::size_t begin = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = at;
    if (!is_line_end(next_character(text.view(), at))) continue;
    if (text.view().substr(end, 2) == "\r\n") ++at;
    lines.push_back(Value::string(text.slice(begin, keep_ends ? at : end)));
    begin = at;
  }
  if (begin < text.size()) lines.push_back(Value::string(text.slice(begin, text.size())));
  return lines;
}

Text pad(const Text& text, std::int64_t width, const Text& fill, Side side) {
  if (fill.characters() != 1) reject("the filling must be one character");
  const std::size_t total = std::cmp_greater(width, text.characters())
                                ? static_cast<std::size_t>(width)
                                : text.characters();
  const std::size_t missing = total - text.characters();
  std::size_t left = side == Side::left ? missing : 0;
  if (side == Side::both) left = missing / 2 + (missing & total & 1);
  Text out;
  out.repeat(fill, left).append(text).repeat(fill, missing - left);
  return out;
}

}  // namespace nybble::text::jinja
