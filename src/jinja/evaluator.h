#pragma once

#include "jinja/syntax.h"

namespace nybble::text::jinja {

// Runs a parsed template under the thread's Budget. `line` follows the work, so that it places an
// error.
MarkedText evaluate(const Block& body, Entries variables, int& line);

}  // namespace nybble::text::jinja
