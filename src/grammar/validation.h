#pragma once

#include "grammar/shape.h"

namespace nybble::text::schema {

// Whether the value is valid under JSON Schema. A format is checked only by its looser pattern.
bool admits(const Schemas& schemas, const Json& value, Document& document);

}  // namespace nybble::text::schema
