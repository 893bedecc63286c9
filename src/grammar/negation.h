#pragma once

#include <functional>
#include <vector>

#include "grammar/shape.h"

namespace nybble::text::schema {

// One alternative of a choice: more terms for the value, a change to its shape, or both.
struct Way {
  Schemas terms;
  std::function<void(Shape&)> narrow;
  bool last_resort = false;  // such as writing a key that the shape would otherwise never have
};

// Whether some value may be written for the schemas. It only steers the search, and so may err.
using Possible = std::function<bool(const Schemas&)>;

// A value fails a schema by failing any one of its keywords. These are the ways in which a value of
// `shape` can so fail `rival`. If one of them loses none of the shape's values, it comes alone.
std::vector<Way> ways_to_fail(const Json& rival, const Shape& shape, Document& document,
                              const Possible& possible);

}  // namespace nybble::text::schema
