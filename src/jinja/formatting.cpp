#include "jinja/formatting.h"

#include <algorithm>
#include <iomanip>
#include <locale>
#include <sstream>
#include <string>

#include "base/local_time.h"
#include "jinja/numbers.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace nybble::text::jinja {
namespace {

constexpr std::int64_t kMaxPrecision = 300;

struct Field {
  char fill = ' ';
  char align = 0;  // '<', '>', '^', '=' for zeros after the sign, or 0 for the type's own
  char sign = '-';
  bool thousands = false;
  std::int64_t width = 0;
  std::int64_t precision = -1;
  char type = 0;
};

// Takes the first character of `rest` if it is among `characters`; otherwise gives 0.
char take_one_of(std::string_view& rest, std::string_view characters) {
  if (rest.empty() || characters.find(rest[0]) == kNotFound) return 0;
  const char taken = rest[0];
  rest.remove_prefix(1);
  return taken;
}

std::int64_t take_number(std::string_view& rest) {
  const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
  rest.remove_prefix(digits.size());
  return digits.empty() ? 0 : parse_integer(digits, 10).as_integer();
}

std::string number_text(const Value& value, const Field& field) {
  if (field.precision > kMaxPrecision) refuse("a precision above {}", kMaxPrecision);
  Budget::spend(kMaxPrecision);
  std::string text;
  if (field.type == 0) {
    if (field.precision >= 0) refuse("a precision with no format type");
    text = to_string(value).view();
  } else if (std::string_view("dxXob").find(field.type) != kNotFound) {
    if (field.precision >= 0) refuse("a precision for an integer");
    text = fmt::format(fmt::runtime(std::string("{:") + field.type + "}"), value.as_integer());
  } else {
    const bool is_percent = field.type == '%';
    text = fmt::format(fmt::runtime(std::string("{:.{}") + (is_percent ? 'f' : field.type) + "}"),
                       value.as_real() * (is_percent ? 100 : 1),
                       field.precision < 0 ? 6 : field.precision);
    if (is_percent) text += '%';
  }
  if (field.sign != '-' && text[0] != '-') text.insert(0, 1, field.sign);
  const std::size_t first = text.find_first_not_of("+- ");
  std::size_t end = std::min(text.find_first_not_of("0123456789", first), text.size());
  for (; field.thousands && end > first + 3; end -= 3) text.insert(end - 3, ",");
  if (field.align == '=' && std::cmp_greater(field.width, text.size())) {
    if (field.thousands) refuse("zero filling with a thousands separator");
    Budget::check_text_size(static_cast<std::size_t>(field.width));
    text.insert(first, static_cast<std::size_t>(field.width) - text.size(), field.fill);
  }
  return text;
}

void append_field(Text& out, const Value& value, const Field& field) {
  const bool is_text = field.type == 's' || (field.type == 0 && !value.is_number());
  Text text;
  if (is_text) {
    append_str(text, value);
    if (field.precision >= 0 && std::cmp_less(field.precision, text.characters())) {
      text = text.slice(0, text.offset_of(static_cast<std::size_t>(field.precision)));
    }
  } else {
    text.append(number_text(value, field));
  }
  const Text fill(std::string_view(&field.fill, 1));
  if (field.align == '^') {  // unlike str.center(), an odd space always goes to the right
    const auto length = static_cast<std::int64_t>(text.characters());
    text = pad(text, length + (field.width - length) / 2, fill, Side::left);
  }
  const bool to_right = field.align == '>' || (field.align == 0 && !is_text);
  out.append(pad(text, field.width, fill, to_right ? Side::left : Side::right));
}

Value repr_of(const Value& value) {
  Text text;
  append_repr(text, value);
  return Value::string(std::move(text));
}

Field take_percent_field(std::string_view& rest) {
  Field field{.align = '>'};
  while (const char flag = take_one_of(rest, "-+ 0")) {
    if (flag == '-') field.align = '<';
    if (flag == '0' && field.align == '>') field.align = '=';
    if (flag == '+' || flag == ' ') field.sign = flag;
  }
  field.width = take_number(rest);
  if (take_one_of(rest, ".") != 0) field.precision = take_number(rest);
  field.type = take_one_of(rest, "srdixXoeEfFgG");
  if (field.type == 0) refuse("a % format other than s, r, d, i, x, o, e, f and g");
  if (field.type == 'i') field.type = 'd';
  if (field.align == '=' && (field.type == 's' || field.type == 'r')) field.align = '>';
  if (field.align == '=') field.fill = '0';
  return field;
}

Field parse_brace_field(std::string_view specification) {
  std::string_view rest = specification;
  Field field;
  if (rest.size() > 1 && is_one_of(rest.substr(1, 1), "< > ^")) {
    field.fill = take_one_of(rest, rest);
  }
  field.align = take_one_of(rest, "<>^");
  if (const char sign = take_one_of(rest, "+- ")) field.sign = sign;
  if (take_one_of(rest, "0") != 0) {
    field.fill = '0';
    if (field.align == 0) field.align = '=';
  }
  field.width = take_number(rest);
  field.thousands = take_one_of(rest, ",") != 0;
  if (take_one_of(rest, ".") != 0) field.precision = take_number(rest);
  field.type = take_one_of(rest, "sdxXobeEfFgG%");
  if (!rest.empty()) refuse("the format '{}'", specification);
  return field;
}

// `inside` is what stands between the braces, and `next` the index that a bare field takes.
void append_brace_field(Text& out, std::string_view inside, const Arguments& arguments,
                        std::size_t& next) {
  const std::string_view name = inside.substr(0, inside.find_first_of("!:"));
  if (name.find_first_of(".[") != kNotFound) refuse("the format field '{}'", name);
  const Value* found = find_entry(arguments.named, name);
  if (name.find_first_not_of("0123456789") == kNotFound) {
    const std::size_t index = name.empty() ? next++ : parse_integer(name, 10).bits();
    if (index < arguments.positional.size()) found = &arguments.positional[index];
  }
  if (found == nullptr) reject("format() has no argument for '{{{}}}'", name);
  Value value = *found;
  inside.remove_prefix(name.size());
  if (inside.starts_with("!r") || inside.starts_with("!s")) {
    value = inside[1] == 'r' ? repr_of(value) : to_string(value);
    inside.remove_prefix(2);
  }
  take_one_of(inside, ":");
  append_field(out, value, parse_brace_field(inside));
}

}  // namespace

Value format_percent(const Text& format, const Value& values) {
  const Value list = values.is(Type::tuple) ? values : Value::list({values});
  std::size_t next = 0;
  Text out;
  for (std::size_t at = 0; at < format.size();) {
    const std::size_t percent = std::min(format.view().find('%', at), format.size());
    out.append(format, at, percent);
    if (percent == format.size()) break;
    std::string_view rest = format.view().substr(percent + 1);
    if (take_one_of(rest, "%") != 0) {
      out.append(format, percent, percent + 1);
    } else {
      const Value* found = next < list.length() ? &list.items()[next] : nullptr;
      if (const std::size_t close = rest.starts_with('(') ? find(rest, ")") : kNotFound;
          close != kNotFound) {
        found = find_entry(values.entries(), rest.substr(1, close - 1));
        rest.remove_prefix(close + 1);
      }
      ++next;
      if (found == nullptr) reject("a % format lacks an argument");
      Field field = take_percent_field(rest);
      Value value = field.type == 'r' ? repr_of(*found) : *found;
      if (field.type == 'r') field.type = 's';
      if (field.type == 'd' && value.is(Type::real)) value = truncate(value.as_real());
      append_field(out, value, field);
    }
    at = format.size() - rest.size();
    Budget::spend(at - percent);
  }
  if (next < list.length() && !values.is(Type::dict) && !values.is(Type::list)) {
    reject("a % format has too many arguments");
  }
  return Value::string(std::move(out));
}

Value format_braces(const Text& format, const Arguments& arguments) {
  const std::string_view bytes = format.view();
  Budget::spend(bytes.size());
  std::size_t next = 0;
  Text out;
  for (std::size_t at = 0; at < bytes.size();) {
    const std::size_t brace = std::min(bytes.find_first_of("{}", at), bytes.size());
    out.append(format, at, brace);
    if (brace == bytes.size()) break;
    if (is_one_of(bytes.substr(brace, 2), "{{ }}")) {
      out.append(format, brace, brace + 1);
      at = brace + 2;
      continue;
    }
    const std::size_t close = bytes.find('}', brace);
    if (close == brace || close == kNotFound) reject("a format has a lone '{}'", bytes[brace]);
    append_brace_field(out, bytes.substr(brace + 1, close - brace - 1), arguments, next);
    at = close + 1;
  }
  return Value::string(std::move(out));
}

Value format_now(const Text& format) {
  const std::tm now = local_time_now();
  Text out;
  for (std::size_t at = 0; at < format.size();) {
    const std::size_t percent = std::min(format.view().find('%', at), format.size());
    out.append(format, at, percent);
    if (percent == format.size()) break;
    std::string_view rest = format.view().substr(percent + 1);
    const bool unpadded = take_one_of(rest, "-") != 0;
    const char letter = take_one_of(rest, "aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyYzZ%");
    at = format.size() - rest.size();
    if (letter == 0) {
      if (!rest.empty()) next_character(format.view(), at);
      refuse("the time format '{}'", format.view().substr(percent, at - percent));
    }
    if (letter == 'z' || letter == 'Z') continue;  // Python's now() has no zone
    Budget::spend(100);
    std::ostringstream stream;
    stream.imbue(std::locale::classic());
    stream << std::put_time(&now, std::string{'%', letter}.c_str());
    std::string text = stream.str();
    if (unpadded) text.erase(0, std::min(text.find_first_not_of("0 "), text.size() - 1));
    out.append(text, format.quoted_at(percent));
  }
  return Value::string(std::move(out));
}

}  // namespace nybble::text::jinja
