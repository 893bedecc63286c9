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

// Guesses whether any value satisfies the schemas. It only guides the search, and may be wrong.
using Possible = std::function<bool(const Schemas&)>;

// Lists the ways in which a value of `shape` can fail `rival`, by failing one of its keywords. If
// one way keeps all of the shape's values, only that way is returned.
std::vector<Way> ways_to_fail(const Json& rival, const Shape& shape, Document& document,
                              const Possible& possible);

}  // namespace nybble::text::schema
