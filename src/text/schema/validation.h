#pragma once

#include <vector>

#include "text/schema/shape.h"

namespace nybble::text::schema {

bool admits(const Schemas& schemas, const Json& value, Document& document);

// Those of the shape's `values` that its other keywords allow.
std::vector<const Json*> admitted_values(const Shape& shape, Document& document);

// Throws unless what is written for `shape` provably fits no second branch of any of its oneOfs.
void require_exclusive(const Shape& shape, Document& document);

}  // namespace nybble::text::schema
