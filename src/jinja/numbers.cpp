#include "jinja/numbers.h"

#include <charconv>
#include <cmath>
#include <limits>

namespace nybble::text::jinja {
namespace {

constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kSmallest = std::numeric_limits<std::int64_t>::min();

[[noreturn]] void refuse_overflow() { refuse("an integer of more than 64 bits"); }

// Without surrounding spaces, a plus sign, or underscores between digits.
std::string bare_number(std::string_view text) {
  Budget::spend(text.size());
  text = text.substr(0, skip_spaces_backward(text, text.size()));
  text.remove_prefix(skip_spaces(text, 0));
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string bare(text);
  if (!text.starts_with('_') && !text.ends_with('_') && text.find("__") == kNotFound) {
    std::erase(bare, '_');
  }
  return bare;
}

std::int64_t multiply(std::int64_t left, std::int64_t right) {
  if (left == 0 || right == 0) return 0;
  if (left == kSmallest || right == kSmallest || std::abs(left) > kLargest / std::abs(right)) {
    refuse_overflow();
  }
  return left * right;
}

std::int64_t power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = multiply(result, base);
    if (exponent > 1) base = multiply(base, base);
  }
  return result;
}

std::int64_t compute_integers(std::string_view symbol, std::int64_t left, std::int64_t right) {
  if (symbol == "*") return multiply(left, right);
  if (symbol == "**") return power(left, right);
  if (symbol == "+" || symbol == "-") {
    if (symbol == "-") right = multiply(right, -1);
    if (right > 0 ? left > kLargest - right : left < kSmallest - right) refuse_overflow();
    return left + right;
  }
  if (right == -1) return symbol == "%" ? 0 : multiply(left, -1);
  const std::int64_t rest = left % right;
  const bool rounded_up = rest != 0 && (rest < 0) != (right < 0);
  if (symbol == "%") return rounded_up ? rest + right : rest;
  return left / right - (rounded_up ? 1 : 0);
}

double compute_reals(std::string_view symbol, double left, double right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol == "/") return left / right;
  if (symbol == "**") {
    const double result = std::pow(left, right);
    if (!std::isfinite(result)) reject("{} ** {} is no finite real number", left, right);
    return result;
  }
  double rest = std::fmod(left, right);
  if (rest != 0 && (rest < 0) != (right < 0)) rest += right;
  if (symbol == "%") return std::copysign(rest, right);
  return std::copysign(std::round((left - rest) / right), left / right);
}

}  // namespace

Value parse_integer(std::string_view text, int base) {
  std::string digits = bare_number(text);
  const std::size_t start = digits.starts_with('-') ? 1 : 0;
  const std::string prefix = digits.substr(start, 2);
  int named_base = 0;
  if (is_one_of(prefix, "0x 0X")) named_base = 16;
  if (is_one_of(prefix, "0o 0O")) named_base = 8;
  if (is_one_of(prefix, "0b 0B")) named_base = 2;
  if (named_base != 0 && (base == 0 || base == named_base)) digits.erase(start, 2);
  if (base == 0) base = named_base == 0 ? 10 : named_base;
  std::int64_t value = 0;
  const char* last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, value, base);
  if (end != last || error == std::errc::invalid_argument) return Value::none();
  if (error != std::errc()) refuse_overflow();
  return Value::integer(value);
}

Value parse_real(std::string_view text) {
  const std::string digits = bare_number(text);
  double value = 0;
  const char* last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, value);
  if (end != last || error == std::errc::invalid_argument) return Value::none();
  if (error != std::errc()) refuse("a number beyond the range of a float");
  return Value::real(value);
}

std::string real_text(double value) {
  if (std::isnan(value)) return "nan";
  // fmt picks the shortest digits, and turns to an exponent at the same sizes as Python.
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".ei") == kNotFound) text += ".0";
  return text;
}

Value truncate(double value) {
  if (std::isnan(value) || std::abs(value) >= 0x1p63) refuse_overflow();
  return Value::integer(static_cast<std::int64_t>(value));
}

Value compute(std::string_view symbol, const Value& left, const Value& right) {
  if (right.as_real() == 0 && is_one_of(symbol, "/ // %")) reject("division by zero");
  if (left.is_integer() && right.is_integer() && symbol != "/" &&
      (symbol != "**" || right.as_integer() >= 0)) {
    return Value::integer(compute_integers(symbol, left.as_integer(), right.as_integer()));
  }
  if (left.is(Type::wide_integer) || right.is(Type::wide_integer)) refuse_overflow();
  return Value::real(compute_reals(symbol, left.as_real(), right.as_real()));
}

}  // namespace nybble::text::jinja
