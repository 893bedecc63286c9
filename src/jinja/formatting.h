#pragma once

#include "jinja/value.h"

namespace nybble::text::jinja {

// Python's `format % values`.
Value format_percent(const Text& format, const Value& values);

// Python's `format.format(...)`.
Value format_braces(const Text& format, const Arguments& arguments);

// Python's `datetime.now().strftime(format)`, in English.
Value format_now(const Text& format);

}  // namespace nybble::text::jinja
