#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "grammar/automaton.h"
#include "grammar/keywords.h"
#include "nybble/error.h"

namespace nybble::text::schema {

// JSON that a request gave as the field `name`, of at most 1 MB.
Json parse_request_json(std::string_view text, std::string_view name);

// A schema's text: its references, its patterns, and errors that say where they are.
class Document {
 public:
  enum class Wanted : std::uint8_t { text, number, flag, list, object };

  // `root` and `budget` must outlive this. A lenient one, which only tells types apart, passes over
  // the keywords that cannot be enforced.
  Document(const Json& root, std::string name, Budget& budget, bool lenient = false);

  const Json& root() const { return root_; }
  const std::string& name() const { return name_; }
  bool lenient() const { return lenient_; }
  Budget& budget() const { return budget_; }

  // Null if `schema` lacks the keyword. Throws if its value is of another kind.
  const Json* get(const Json& schema, const char* keyword, Wanted wanted) const;
  int count(const Json& schema, const char* keyword, int fallback) const;

  // What the schema's $ref points to.
  const Json& resolve(const Json& schema) const;

  // Each is made when first needed, and then kept.
  const Keywords& keywords(const Json& schema);
  const Automaton& pattern(const std::string& source);

  // `key` must outlive it.
  KeyTest key_test(const std::string& key);

  // "NAME at #/properties/a: FAULT"
  [[noreturn]] void refuse(ErrorKind kind, const Json& schema, std::string_view fault) const;

 private:
  void index(const Json& value, const Json* base);

  const Json& root_;
  std::string name_;
  Budget& budget_;
  bool lenient_;
  std::map<std::string, const Json*> named_;  // by $id, or by # and $anchor
  std::map<const Json*, const Json*> bases_;  // what # means in each schema with a $ref
  std::map<const Json*, Keywords> keywords_;
  std::map<std::string, Automaton> patterns_;
};

}  // namespace nybble::text::schema
