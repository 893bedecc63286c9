#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "jinja/value.h"

namespace nybble::text::jinja {

// Python's int() and float() of a string; none where those raise. Base 0 goes by the prefix.
Value parse_integer(std::string_view text, int base);
Value parse_real(std::string_view text);

// Python's repr() of a float.
std::string real_text(double value);

// Rounds toward zero.
Value truncate(double value);

// `symbol` is one of + - * / // % **. An integer result that needs more than 64 bits is refused.
Value compute(std::string_view symbol, const Value& left, const Value& right);

}  // namespace nybble::text::jinja
