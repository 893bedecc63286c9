#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "grammar/document.h"
#include "grammar/keywords.h"

namespace nybble::text::schema {

// A schema that a value must fit or, if it is negated, must not fit.
struct Term {
  Term(const Json* given, bool is_negated = false) : schema(given), negated(is_negated) {}

  static Term nothing();  // which no value fits

  auto operator<=>(const Term&) const = default;

  const Json* schema;
  bool negated;
};

// A value must satisfy all of these terms. An empty list allows any value.
using Schemas = std::vector<Term>;

template <typename T>
void add_once(std::vector<T>& list, const T& item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

// One alternative for satisfying some schemas. References are followed, one branch of each anyOf or
// oneOf is chosen, and the keywords of all those parts are merged. Negated schemas narrow the
// result further.
struct Shape {
  static constexpr int kNoPart = -1;

  struct Part {
    const Keywords* keywords = nullptr;
    int parent = kNoPart;  // the part that includes it
  };
  // The items from `first` to `last` fit the term.
  struct ItemRule {
    Term term;
    std::size_t first = 0;
    std::size_t last = kUnbounded;
  };
  // `count` bounds how many of the items from `first` on fit the term.
  struct Contained {
    Term term;
    std::size_t first = 0;
    Counts count;
  };

  // Merges a schema's own keywords, and not those of its subschemas.
  void add(const Keywords& keywords, int parent, Budget& budget);
  bool has_part(const Json& schema) const;

  void require(const std::string& name);
  void restrict_property(const std::string& name, Term term);
  void forbid(const std::string& name) { restrict_property(name, Term::nothing()); }
  void exclude(const Json& value);

  // The types that a reply may use. With no `type`, they are those that the other keywords apply
  // to.
  Types written_types() const { return types == kAnyType && hinted != 0 ? hinted : types; }

  Schemas item(std::size_t index) const;
  Schemas property(const std::string& name, Document& document) const;
  // The schemas for the value of a key outside `names`, given the patternProperties that it
  // matches.
  Schemas extra_property(const KeyTest& matches) const;

  bool is_named(const std::string& name) const { return std::ranges::count(names, name) > 0; }
  bool is_required(const std::string& name) const { return std::ranges::count(required, name) > 0; }
  // Whether a reply may have keys that the schemas do not name. With `properties` it may only if a
  // keyword asks for them, since a model would otherwise make some up.
  bool writes_extras() const;

  std::vector<Part> parts;
  Types types = kAnyType;
  Types hinted = 0;
  std::optional<JsonList> values;  // if set, exactly these fit, and the fields below do not count

  std::vector<bool> excluded_flags;
  NumberRule number;

  Counts length;
  std::vector<std::string> patterns;
  std::vector<std::string> formats;
  std::vector<std::string> excluded_patterns;
  std::vector<std::string> excluded_strings;

  Counts items;
  std::size_t prefix_items = 0;  // from this index on, all items are held to the same
  bool unique = false;
  std::vector<ItemRule> item_rules;
  std::vector<Contained> contained;

  Counts properties;
  std::vector<std::string> names;  // declared, then those that are only mentioned
  std::vector<std::string> required;
  std::vector<std::pair<std::string, std::string>> needs;  // the first key needs the second
  std::vector<std::pair<std::string, Term>> property_rules;
  std::vector<const Keywords*> failed_by_members;  // no member fits what these ask of it
  std::vector<std::string> key_patterns;
  Schemas keys;  // propertyNames
  bool declares = false;
  bool invites_extras = false;
};

// The shapes that a reply may take under these schemas. Every value of such a shape is valid, but
// with a negation some valid values may be left out. Throws for a keyword that is malformed or
// cannot be enforced, and names it.
std::vector<Shape> shapes_of(const Schemas& schemas, Document& document);

}  // namespace nybble::text::schema
