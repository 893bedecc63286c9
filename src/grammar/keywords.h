#pragma once

#include <cstddef>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "grammar/decimals.h"
#include "grammar/grammar.h"

namespace nybble::text::schema {

class Document;

using Json = nlohmann::ordered_json;
using JsonList = std::vector<const Json*>;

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

// These also know an integer beyond 64 bits, as parse_exact_json() gives it.
bool is_any_number(const Json& value);
double nearest_double(const Json& number);

Types type_of(const Json& value);

// As JSON Schema compares: 1 equals 1.0, and the order of keys is free.
bool same_value(const Json& first, const Json& second);

struct Counts {
  bool has(std::size_t count) const;
  void narrow(Counts other);

  int least = 0;
  int most = kUnbounded;
};

// Whether the key in question matches a pattern.
using KeyTest = std::function<bool(const std::string& pattern)>;

// What one schema says, checked, and in one form for all the drafts. Its subschemas stay JSON, and
// an absent one is null.
struct Keywords {
  // Throws, naming the keyword, for one that is malformed or cannot be enforced.
  static Keywords read(const Json& schema, Document& document);

  const Json* item(std::size_t index) const { return index < prefix.size() ? prefix[index] : rest; }

  // The schemas of a key's value. `name` is null for a key that no schema names.
  JsonList member(const std::string* name, const KeyTest& matches) const;

  const Json* schema = nullptr;
  Types types = kAnyType;
  Types hinted = 0;                // the types that the other keywords speak of
  std::optional<JsonList> values;  // enum and const

  NumberRule number;

  Counts length;
  std::optional<std::string> pattern;
  std::string format;  // empty unless it is enforced

  Counts items;
  JsonList prefix;
  const Json* rest = nullptr;
  bool unique = false;
  const Json* contains = nullptr;
  Counts contained;
  const Json* unevaluated_items = nullptr;

  Counts properties;
  const Json* declared = nullptr;   // properties
  const Json* patterned = nullptr;  // patternProperties
  const Json* additional = nullptr;
  const Json* unevaluated_properties = nullptr;
  const Json* keys = nullptr;  // propertyNames
  std::vector<std::string> required;
  std::optional<std::string> discriminator;
  std::vector<std::pair<std::string, std::string>> needs;  // the first key needs the second
  std::vector<std::pair<std::string, const Json*>> dependent_schemas;

  JsonList all_of;  // with the target of $ref
  const Json* any_of = nullptr;
  const Json* one_of = nullptr;
  const Json* negated = nullptr;
  const Json* condition = nullptr;
  const Json* then = nullptr;
  const Json* otherwise = nullptr;
};

}  // namespace nybble::text::schema
