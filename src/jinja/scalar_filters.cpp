// The filters that take their subject as one value.
#include <algorithm>
#include <cmath>

#include "jinja/builtins.h"
#include "jinja/formatting.h"
#include "jinja/numbers.h"
#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace nybble::text::jinja {
namespace {

// A string as it is, or that many spaces.
Text indentation(const Value& width) {
  return (width.is_string() ? width : apply_arithmetic("*", Value::string(" "), width)).text();
}

// As transformers defines it: json.dumps(), with no sorting and no HTML escapes.
Value to_json(const Call& call) {
  JsonStyle style{.ensure_ascii = call[0].truthy(), .sort_keys = call[3].truthy()};
  if (!call[1].is(Type::none)) style.indent = indentation(call[1]);
  style.item_separator = Text(style.indent ? "," : ", ");
  style.key_separator = Text(": ");
  if (!call[2].is(Type::none)) {
    const Value separators = call[2].iterate();
    if (separators.length() != 2) reject("'tojson' needs two separators");
    style.item_separator = separators.items()[0].text();
    style.key_separator = separators.items()[1].text();
  }
  Text out;
  append_json(out, call.self(), style);
  return Value::string(std::move(out));
}

Value or_default(const Call& call) {
  const bool lacking = call[1].truthy() ? !call.self().truthy() : call.self().is(Type::undefined);
  return lacking ? call.get(0, Value::string("")) : call.self();
}

template <Case wanted>
Value in_case(const Call& call) {
  return change_case(to_string(call.self()).text(), wanted);
}

Value indented(const Call& call) {
  const Text indent = indentation(call.get(0, Value::integer(4)));
  const Items lines = split_lines(Text(call.self().text()).append("\n"), false);
  Text out;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.append("\n");
    if (i == 0 ? call[1].truthy() : call[2].truthy() || lines[i].truthy()) out.append(indent);
    out.append(lines[i].text());
  }
  return Value::string(std::move(out));
}

Value truncated(const Call& call) {
  const std::int64_t length = call.integer(0, 255);
  const std::int64_t leeway = call.integer(3, 5);
  const Value ending = call.get(2, Value::string("..."));
  if (std::cmp_less(length, ending.length()) || leeway < 0) {
    reject("'truncate' needs a length that holds its ending, and no negative leeway");
  }
  if (static_cast<std::int64_t>(call.self().length()) - length <= leeway) return call.self();
  const Text& text = call.self().text();
  std::size_t end = text.offset_of(static_cast<std::size_t>(length) - ending.length());
  if (!call[1].truthy()) end = std::min(end, find_last(text.view().substr(0, end), " "));
  return Value::string(text.slice(0, end).append(ending.text()));
}

Value word_count(const Call& call) {
  const Value text = to_string(call.self());
  std::size_t words = 0;
  bool in_word = false;
  for (std::size_t at = 0; at < text.view().size();) {
    Budget::spend();
    const char32_t code = next_character(text.view(), at);
    const bool was_in_word =
        std::exchange(in_word, is_letter(code) || is_decimal(code) || code == '_');
    if (in_word && !was_in_word) ++words;
  }
  return Value::count(words);
}

Value formatted(const Call& call) {
  const Items& positional = call.arguments().positional;
  const Entries& named = call.arguments().named;
  if (!positional.empty() && !named.empty())
    reject("'format' cannot mix named and other arguments");
  return format_percent(to_string(call.self()).text(),
                        named.empty() ? Value::list(positional, Type::tuple) : Value::dict(named));
}

Value as_number(const Value& value) {
  value.require_defined();
  return value.is_string() ? parse_real(value.view()) : value;
}

Value to_integer(const Call& call) {
  if (call.self().is_string()) {
    const std::int64_t base = call.integer(1, 10);
    if (base < 0 || base == 1 || base > 36) reject("'int' needs a base from 2 to 36");
    Value exact = parse_integer(call.self().view(), static_cast<int>(base));
    if (exact.is_integer()) return exact;
  }
  const Value number = as_number(call.self());
  if (number.is_integer()) return Value::integer(number.as_integer());
  if (!number.is_number() || !std::isfinite(number.as_real()))
    return call.get(0, Value::integer(0));
  return truncate(number.as_real());
}

Value to_real(const Call& call) {
  const Value number = as_number(call.self());
  return number.is_number() ? Value::real(number.as_real()) : call.get(0, Value::real(0));
}

Value absolute(const Call& call) {
  const double number = call.self().as_real();
  if (call.self().is(Type::real)) return Value::real(std::abs(number));
  return compute("*", call.self(), Value::integer(number < 0 ? -1 : 1));
}

Value rounded(const Call& call) {
  const std::int64_t digits = call.integer(0, 0);
  const Value method = call.get(1, Value::string("common"));
  const double number = call.self().as_real();
  if (digits < 0 || digits > 22) refuse("rounding to {} digits", digits);
  if (method.view() == "common") {
    if (call.self().is_integer()) return Value::integer(call.self().as_integer());
    // Python rounds the exact decimal expansion, which scaling by a power of ten would blur.
    return parse_real(fmt::format("{:.{}f}", number, digits));
  }
  if (!is_one_of(method.view(), "ceil floor")) reject("'round' knows common, ceil and floor");
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const double whole =
      method.view() == "ceil" ? std::ceil(number * scale) : std::floor(number * scale);
  return Value::real(whole == 0 ? 0 : whole / scale);
}

constexpr auto kScalarFilters = std::to_array<Builtin>({
    {"trim", "chars?",
     [](const Call& call) { return strip(to_string(call.self()).text(), call[0], Side::both); }},
    {"length count", "", [](const Call& call) { return Value::count(call.self().length()); }},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", to_json},
    {"string", "", [](const Call& call) { return to_string(call.self()); }},
    {"default d", "default_value? boolean?", or_default},
    {"replace", "old new count?",
     [](const Call& call) {
       return replace(to_string(call.self()).text(), to_string(call[0]).view(),
                      to_string(call[1]).text(), call.integer(2, -1));
     }},
    {"safe", "",
     [](const Call& call) {
       return Value::string(Text().append(to_string(call.self()).text()), Type::markup);
     }},
    {"escape e", "", [](const Call& call) { return escape_html(call.self()); }},
    {"lower", "", in_case<Case::lower>},
    {"upper", "", in_case<Case::upper>},
    {"capitalize", "", in_case<Case::capitalized>},
    {"title", "", in_case<Case::jinja_title>},
    {"center", "width?",
     [](const Call& call) {
       return Value::string(
           pad(to_string(call.self()).text(), call.integer(0, 80), Text(" "), Side::both));
     }},
    {"indent", "width? first? blank?", indented},
    {"truncate", "length? killwords? end? leeway?", truncated},
    {"wordcount", "", word_count},
    {"format", "*", formatted},
    {"int", "default? base?", to_integer},
    {"float", "default?", to_real},
    {"abs", "", absolute},
    {"round", "precision? method?", rounded},
    {"attr", "name",
     [](const Call& call) {
       const Value name = to_string(call[0]);
       return call.self().is(Type::dict) ? find_method(call.self(), name)
                                         : get_attribute(call.self(), name);
     }},
});

}  // namespace

std::span<const Builtin> scalar_filters() { return kScalarFilters; }

}  // namespace nybble::text::jinja
