#pragma once

#include <string_view>

#include "jinja/value.h"

namespace nybble::text::jinja {

// `symbol` is one of + - * / // % ** ~.
Value apply_arithmetic(std::string_view symbol, const Value& left, const Value& right);

// `symbol` is one of == != < <= > >=, "in" and "not in".
bool apply_comparison(std::string_view symbol, const Value& left, const Value& right);

// `object.name` prefers a method to a key, and `object[key]` a key to a method. Both give
// undefined if there is neither.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);

// Each bound is an integer or none.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace nybble::text::jinja
