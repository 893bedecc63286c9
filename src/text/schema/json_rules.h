#pragma once

#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "text/schema/grammar.h"
#include "text/schema/shape.h"

namespace nybble::text::schema {

// An object's members written between tags, with keys and strings bare.
struct TaggedSpelling {
  Rule before_key = 0;
  Rule before_value = 0;
  Rule after_value = 0;
  std::string key_end;  // what a key, and a string, cannot contain
  std::string value_end;
};

// No white space, one space, or a line end and a bounded indent.
Rule white_space(Grammar& grammar);

// Adds to a grammar the ways to write a document's values. Properties come in the schema's order.
class JsonRules {
 public:
  JsonRules(Grammar& grammar, Document& document);

  Rule any_value();
  Rule object();
  Rule tagged_object(const TaggedSpelling& spelling);

 private:
  // `tags` is null for JSON. A value's rule is a choice that finish() fills, so that neither
  // recursive nor deep schemas make this code recurse.
  Rule value(const Schemas& schemas, const TaggedSpelling* tags = nullptr);
  Rule finish(Rule rule);
  void add_shape(Rule choice, const Shape& shape, const TaggedSpelling* tags);

  Rule number(const NumberRule& rule, bool integers);
  Automaton texts(const Shape& shape);
  Rule text(Automaton texts, int most, const std::string* bare_until);
  Rule string(const Shape& shape, const TaggedSpelling* tags);

  Rule enclosed(const char* open, Rule filled, bool may_be_empty, const char* close);
  Rule items(const Shape& shape);
  Rule distinct_items(const Shape& shape);

  Rule member(Rule key, const Schemas& schemas, const TaggedSpelling* tags);
  Rule extra_member(const Shape& shape, const TaggedSpelling* tags);
  Rule members(const Shape& shape, const TaggedSpelling* tags);

  using Job = std::pair<Schemas, const TaggedSpelling*>;
  using StringKey = std::tuple<std::vector<std::string>, std::vector<std::string>, int, int, bool>;

  Grammar& grammar_;
  Document& document_;
  Budget& budget_;
  Rule space_;
  Rule comma_;
  Rule colon_;
  Rule quote_;
  std::map<Job, Rule> values_;
  std::vector<Job> unfinished_;
  std::map<std::pair<NumberRule, bool>, Rule> numbers_;
  std::map<StringKey, Rule> strings_;
};

}  // namespace nybble::text::schema
