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

// Parses the JSON text of the request's field `name`. It may have at most 1 MB.
Json parse_request_json(std::string_view text, std::string_view name);

// A whole schema. It resolves references, compiles patterns, and says where an error lies.
class Document {
 public:
  enum class Wanted : std::uint8_t { text, number, flag, list, object };

  // `root` and `budget` must outlive this. A lenient document skips the keywords that cannot be
  // enforced, for callers that only need to tell types apart.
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

  // `key` must outlive the result.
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
