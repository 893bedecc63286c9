#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "text/schema/decimals.h"
#include "text/schema/document.h"
#include "text/schema/grammar.h"

namespace nybble::text::schema {

// Schemas that must all hold. Those of none hold for any value.
using Schemas = std::vector<const Json*>;

// Sets of JSON's types.
using Types = unsigned;
inline constexpr Types kNull = 1;
inline constexpr Types kBoolean = 2;
inline constexpr Types kInteger = 4;
inline constexpr Types kFraction = 8;
inline constexpr Types kNumber = kInteger | kFraction;
inline constexpr Types kString = 16;
inline constexpr Types kArray = 32;
inline constexpr Types kObject = 64;
inline constexpr Types kAnyType = 127;

Types type_of(const Json& value);

// As JSON Schema compares: 1 equals 1.0, and the order of keys is free.
bool same_value(const Json& first, const Json& second);

struct Counts {
  bool has(std::size_t count) const;

  int least = 0;
  int most = kUnbounded;
};

// One way to satisfy some schemas: their references followed, a branch of each anyOf and oneOf
// taken, and the keywords of all those parts merged.
struct Shape {
  // The types that are written. With no `type`, those that the other keywords speak of.
  Types written_types() const { return types == kAnyType && hinted != 0 ? hinted : types; }

  Schemas item(std::size_t index) const;
  Schemas property(const std::string& name, Document& document) const;
  // Of a key that is not among `names`, by the patternProperties that it matches.
  Schemas extra_property(const std::function<bool(const std::string&)>& matches) const;

  bool is_required(const std::string& name) const;
  // Whether keys are written that the schemas do not name. Beside `properties` they are only where
  // a keyword asks for them, since a model would otherwise make some up.
  bool writes_extras() const;

  Schemas parts;
  Types types = kAnyType;
  Types hinted = 0;
  std::optional<std::vector<const Json*>> values;  // enum and const, not yet held to the rest

  NumberRule number;

  Counts length;
  std::vector<std::string> patterns;
  std::vector<std::string> formats;  // as patterns

  Counts items;
  std::size_t prefix_items = 0;
  const Json* unique = nullptr;  // the part with uniqueItems

  Counts properties;
  std::vector<std::string> names;  // declared, then merely required
  std::vector<std::string> required;
  std::vector<std::string> key_patterns;
  Schemas keys;  // propertyNames
  bool declares = false;
  bool invites_extras = false;
};

// Throws, naming the keyword, for one that is malformed or cannot be enforced. A oneOf counts as
// an anyOf here: see require_exclusive().
std::vector<Shape> shapes_of(const Schemas& schemas, Document& document);

}  // namespace nybble::text::schema
