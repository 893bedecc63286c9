#pragma once

#include "grammar/shape.h"

namespace nybble::text::schema {

// Whether the value fits, by the standard. A format only has to have its outline.
bool admits(const Schemas& schemas, const Json& value, Document& document);

}  // namespace nybble::text::schema
